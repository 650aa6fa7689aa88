#pragma once

#include <vector>

#include "analysis/group.h"

// Reads the counters that NCCL's kernels keep in host memory: each communicator's `gpu_work`.
namespace gputrace::analysis {

// Sets `gpu_started` of the members, if the counters stand still and show one whose GPU has not
// begun. Where PyTorch says which collective that is, it also sets their `started`.
void place_gpus(Group& group, const std::vector<Rank>& ranks);

// Whether the member's GPU is known to be in none of this group's operations.
bool is_out_of_group(const Rank& rank, const Member& member);

}  // namespace gputrace::analysis
