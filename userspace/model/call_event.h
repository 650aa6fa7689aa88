#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/clock.h"
#include "model/functions.h"

namespace gputrace {

// One probed entry or return, as the probes hand it to the other senses. Times are monotonic.
struct CallEvent {
  int pid = 0;
  int tid = 0;
  std::string_view symbol;
  const Function* function = nullptr;  // null for a symbol that has no row
  RawArguments arguments{};
  Nanos entered_ns = 0;
  // Set on a return only.
  std::optional<Nanos> returned_ns;
  int result = 0;
  // The communicator that an init call had stored when it returned.
  std::uint64_t created = 0;
  // The communicator's count of launched collectives at entry, read as a LaunchCounter says.
  std::optional<std::uint64_t> launched_before;
};

// Where a communicator counts its launched collectives: the sum of `words` 64-bit counters at
// `offset` in the communicator or, with `pointer_offset`, in what the pointer there points to.
struct LaunchCounter {
  std::optional<std::uint32_t> pointer_offset;
  std::uint32_t offset = 0;
  std::uint32_t words = 1;
};

}  // namespace gputrace
