#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/process.h"

namespace gputrace::collect {

// What tells a rank from its loader workers and its launcher.
struct RoleEvidence {
  int parent_pid = 0;
  bool forked = false;  // without exec, so its memory began as a copy of its parent's
  bool orphaned = false;
  bool named_as_worker = false;  // by PyTorch, which does so from 2.4
  bool maps_gpu_library = false;
  // Neither of these survives a fork.
  bool has_driver_threads = false;
  bool seen_calling = false;
  std::set<std::string> communicators;  // their addresses, which a fork keeps

  bool works_gpu() const { return has_driver_threads || seen_calling; }
};

struct RoleOf {
  Role role = Role::other;
  std::optional<int> works_for;  // a worker's rank, by pid
};

// Both by pid.
std::map<int, RoleOf> assign_roles(const std::map<int, RoleEvidence>& processes);

// Sets the global `rank` and `world_size` of ranks from their communicators, where the launcher
// gave none or gave several processes the same; and clears what any other process merely inherited.
void settle_ranks(std::vector<Process>& processes);

}  // namespace gputrace::collect
