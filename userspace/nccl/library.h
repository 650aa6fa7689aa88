#pragma once

#include <optional>
#include <string>

#include "binary/elf_file.h"
#include "model/call_event.h"

namespace gputrace::nccl {

struct LibraryFacts {
  std::optional<std::string> version;    // "2.28.9"
  std::optional<LaunchCounter> counter;  // only one that is reliable in this version
  // What cannot be read from memory in this build, and why. Null if ranks and counts can be.
  std::optional<std::string> layout_problem;
};

// Worked out once for each file, which may block.
const LibraryFacts& library_facts(const binary::ElfFile& elf);

}  // namespace gputrace::nccl
