#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "binary/frame_table.h"

namespace gputrace::binary {

// The instructions of one function at which a breakpoint is safe.
struct ProbeSites {
  // Runs once a call, with the arguments and the stack pointer still as the caller left them.
  std::uint64_t entry = 0;
  // The kernel emulates it, which is several times cheaper than single-stepping.
  bool entry_is_emulated = false;
  // Every `ret` through which a call can end. Empty unless all were found with certainty.
  std::vector<std::uint64_t> returns;
  // It ends by jumping into another function, whose returns are then among its own.
  bool tail_calls = false;
  // The code that runs in its stack frame: its body, cold parts and tail calls.
  std::vector<AddressRange> code;
};

// Nothing if even the first instruction is not known code.
std::optional<ProbeSites> find_probe_sites(const ElfFile& file, AddressRange function);

}  // namespace gputrace::binary
