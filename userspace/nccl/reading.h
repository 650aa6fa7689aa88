#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "model/communicator.h"

namespace gputrace::nccl {

struct CommunicatorReading {
  std::uint64_t address = 0;
  Communicator found;  // the fields that memory gives
  // Its counter also counts for other communicators, or differs between ranks for no fault.
  bool counter_unreliable = false;
};

// A hint with this bit set is where an init call in progress stores its communicator.
inline constexpr std::uint64_t kIndirectHint = 1;

// What one look at a process's memory found.
struct Reading {
  Nanos began_ns = 0;  // monotonic
  Nanos ended_ns = 0;
  bool thorough = false;      // only then does it have operations and local ranks
  bool counts_empty = false;  // this NCCL counts collectives of no elements
  std::vector<CommunicatorReading> communicators;
  std::vector<std::uint64_t> freed;           // communicators of earlier readings that are no more
  std::optional<std::string> problem;         // why some may be missing
  std::optional<std::string> layout_problem;  // of a copy of NCCL that may be in use
};

}  // namespace gputrace::nccl
