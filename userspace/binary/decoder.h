#pragma once

#include <capstone/capstone.h>

#include <cstdint>
#include <functional>

#include "binary/elf_file.h"

namespace gputrace::binary {

// Decodes `code`, which lies at `address`, from its first byte, and shows each instruction with its
// operands to `visit`. Returns whether every byte was part of a known instruction.
bool decode(Bytes code, std::uint64_t address, const std::function<void(const cs_insn&)>& visit);

}  // namespace gputrace::binary
