#pragma once

#include <vector>

#include "analysis/job.h"

// The sources of the graph's edges, the surest first.
namespace gputrace::analysis {

std::vector<Dependency> collective_dependencies(const Job& job, Ranks& stale);
std::vector<Dependency> init_dependencies(const Job& job);
// `kind` is a send or a receive.
std::vector<Dependency> peer_dependencies(const Job& job, OperationKind kind);
std::vector<Dependency> replay_dependencies(const Job& job);
std::vector<Dependency> stack_dependencies(const Job& job);

// It died after a stall while ahead of a peer, as when a watchdog times out: a victim.
bool gave_up(const Job& job, const Rank& rank);

// It waits for its GPU, where nothing that it launched on a communicator can still be running.
bool waits_only_for_itself(const Rank& rank);

// What it waits for may be the member's last collective.
bool may_wait_in(const Rank& rank, const Group& group, const Member& member);

}  // namespace gputrace::analysis
