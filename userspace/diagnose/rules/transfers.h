#pragma once

#include <optional>
#include <vector>

#include "diagnose/rules/rules.h"

// Reads the step counters of NCCL's proxy, which only network transports have.
namespace gputrace::diagnose {

// Those of the operation that the rank's GPU is at. Later ones are merely queued.
std::vector<const Transfer*> current_transfers(const Communicator& communicator);

// Whether the GPU has begun that operation. Null where the counters cannot tell.
std::optional<bool> gpu_has_started(const Communicator& communicator);

// The oldest unfinished operation of a communicator, and the members that are still in it.
struct Front {
  Operation operation;
  std::vector<const Member*> members;
};

// Null if steps still move, or if the front may be an operation that some rank never launched:
// the others' transfers then back up, and mean nothing.
std::optional<Front> stalled_front(const Case& c, const Group& group);

}  // namespace gputrace::diagnose
