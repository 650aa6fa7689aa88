#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "binary/elf_file.h"

// nvcc gives each kernel a stub on the host, whose symbol holds the kernel's.
namespace gputrace::binary {

// Demangled, and cut short. Of a symbol that was cut, or that has nvcc's own codes for lambdas,
// only the name is left: "at::native::index_kernel".
std::string kernel_name(std::string_view symbol);

// The kernel of a stub, or of a variable in one. `symbol` may be demangled or not.
std::optional<std::string> kernel_of_stub(std::string_view symbol);

// From CUDA 13, a stub keeps its kernel's handle in a static variable.
std::vector<Symbol> kernel_handles(const ElfFile& file);

}  // namespace gputrace::binary
