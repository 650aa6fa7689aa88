#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "binary/elf_file.h"

namespace gputrace::binary {

// The pointers that the loader aims at the file's own code. Get it with ElfFile::derived.
class CodePointers {
 public:
  explicit CodePointers(const ElfFile& file);

  // What the pointer at `address` holds after loading, unless the program has changed it.
  std::optional<std::uint64_t> target_of(std::uint64_t address) const;

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> pointers_;
};

}  // namespace gputrace::binary
