#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/place.h"

namespace gputrace {

// A kernel or a graph that the host has handed to the GPU.
struct Launch {
  std::uint32_t number = 0;  // among the unfinished ones, from 1
  Nanos time_ns = 0;
  bool is_graph = false;
  std::optional<std::string> kernel;  // demangled
  std::optional<NativeFrame> caller;  // of the driver or the runtime
  std::optional<Place> place;
  bool is_new = false;  // we had not seen this kernel launched before

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(number);
    GPUTRACE_FIELD(time_ns);
    GPUTRACE_FIELD(is_graph);
    GPUTRACE_FIELD(kernel);
    GPUTRACE_FIELD(caller);
    GPUTRACE_FIELD(place);
    GPUTRACE_FIELD(is_new);
  }
};

// What a process that has stopped had launched, NCCL's own kernels aside.
struct Launches {
  // Every launch since then was seen. Null while launches are only sampled.
  std::optional<Nanos> since_ns;
  // Those since then that no sync is known to have waited for.
  std::uint32_t unfinished = 0;
  // Of those: the first of each kernel, the last, and the ones on each side of NCCL's.
  std::vector<Launch> listed;
  // The last kernel that it looked up for the first time, which is seen even while launches are
  // not.
  std::optional<Launch> last_lookup;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(since_ns);
    GPUTRACE_FIELD(unfinished);
    GPUTRACE_FIELD(listed);
    GPUTRACE_FIELD(last_lookup);
  }
};

}  // namespace gputrace
