#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nccl/object.h"

// What NCCL's proxy thread is at work on.
namespace gputrace::nccl {

// Whose proxy threads a rank hands operations to.
struct ProxyUse {
  bool own = false;
  bool another_ranks = false;  // PXN
};
std::optional<ProxyUse> read_proxy_use(const Object& communicator, const Layout& layout);

// A split that shares its parent's proxy and connections has its operations mixed with theirs,
// under the parent's ranks, even once the parent is gone.
bool has_own_resources(const Object& communicator, const Layout& layout);

// One connection's part in an operation.
struct ProxyPart {
  enum class Kind {
    network,     // a transfer, of this rank's or with PXN of a neighbour's
    other_work,  // none, but the proxy is not idle
    unknown,     // it may be one, and we cannot read it
  };
  // Until the proxy takes it up, an operation has the counters of an earlier one.
  enum class State { unknown, queued, in_progress };

  Kind kind;
  State state;
  Object operation;
  Object counters;
  Object resources;  // of the connection
  bool sends = false;
  int rank = 0;
  int peer = 0;
};

// The oldest operation of each connection. A list that cannot be read to its end has an unknown
// part there.
std::vector<ProxyPart> read_proxy_parts(const Object& communicator, const Layout& layout);

}  // namespace gputrace::nccl
