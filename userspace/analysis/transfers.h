#pragma once

#include <optional>
#include <vector>

#include "analysis/job.h"

// Reads the step counters of NCCL's proxy, which only network transports have.
namespace gputrace::analysis {

// Those of the operation that the rank's GPU is at. Later ones are merely queued.
std::vector<const Transfer*> current_transfers(const Communicator& communicator);

// Whether the GPU has begun that operation. Null where the counters cannot tell.
std::optional<bool> gpu_has_started(const Communicator& communicator);

// Whether none of its counters has moved for so long that they can be compared between ranks.
bool stands_still(const Communicator& communicator, const Snapshot& host);

// The oldest unfinished operation of a communicator, and the members that are still in it.
struct OpenCollective {
  GroupCall operation;
  std::vector<const Member*> members;
};

// Null if steps still move, or if some rank may never have launched it: the others' transfers then
// back up, and mean nothing.
std::optional<OpenCollective> stalled_collective(const Job& job, const Group& group);

}  // namespace gputrace::analysis
