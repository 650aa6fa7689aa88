#pragma once

#include <cstddef>

namespace gputrace::report {

// Input past any of these is refused. They are listed in docs/fleet.md.
struct ReadLimits {
  std::size_t source_bytes = std::size_t{16} << 30;  // of one file or stream
  std::size_t model_bytes = std::size_t{8} << 30;    // kept in memory, over all sources
  std::size_t token_bytes = 1 << 20;                 // of one string, or one line that is not JSON
  std::size_t list_entries = 1 << 20;
  std::size_t stray_lines = 100'000;
  std::size_t depth = 64;
};

}  // namespace gputrace::report
