#include "collect/roles.h"

#include <algorithm>

namespace gputrace::collect {
namespace {

using Family = std::map<int, RoleEvidence>;

// Nearest first. Bounded, since reused pids can make a cycle.
std::vector<int> ancestors_of(const Family& family, int pid) {
  constexpr std::size_t kMostGenerations = 32;
  std::vector<int> ancestors;
  for (int parent = family.at(pid).parent_pid;
       family.contains(parent) && ancestors.size() < kMostGenerations;
       parent = family.at(parent).parent_pid) {
    ancestors.push_back(parent);
  }
  return ancestors;
}

bool is_proven_rank(const Family& family, int pid) {
  const RoleEvidence& process = family.at(pid);
  if (process.named_as_worker) return false;
  if (process.works_gpu()) return true;
  if (!process.forked) return !process.communicators.empty();
  if (process.orphaned) return false;
  std::set<std::string> own = process.communicators;
  for (const int ancestor : ancestors_of(family, pid)) {
    for (const std::string& inherited : family.at(ancestor).communicators) own.erase(inherited);
  }
  return !own.empty();
}

const Communicator* largest_communicator(const Process& process) {
  const Communicator* largest = nullptr;
  for (const Communicator& each : process.communicators) {
    if (each.rank && each.size && (largest == nullptr || each.size > largest->size))
      largest = &each;
  }
  return largest;
}

}  // namespace

std::map<int, RoleOf> assign_roles(const Family& processes) {
  std::set<int> ranks;
  std::set<int> launchers;
  for (const auto& [pid, process] : processes) {
    if (is_proven_rank(processes, pid)) ranks.insert(pid);
    if (!process.maps_gpu_library || (process.forked && !ranks.contains(pid))) continue;
    for (const int ancestor : ancestors_of(processes, pid)) launchers.insert(ancestor);
  }
  // A launcher may open a GPU, but only to count or check it.
  std::set<int> above_communicators;
  for (const int pid : ranks) {
    if (processes.at(pid).communicators.empty()) continue;
    for (const int ancestor : ancestors_of(processes, pid)) above_communicators.insert(ancestor);
  }
  std::erase_if(ranks, [&](int pid) {
    const RoleEvidence& process = processes.at(pid);
    return above_communicators.contains(pid) && process.communicators.empty() &&
           !process.seen_calling;
  });
  std::map<int, RoleOf> roles;
  for (const auto& [pid, process] : processes) {
    const std::vector<int> ancestors = ancestors_of(processes, pid);
    const auto owner = std::find_if(ancestors.begin(), ancestors.end(),
                                    [&](int ancestor) { return ranks.contains(ancestor); });
    if (ranks.contains(pid)) {
      roles[pid] = {Role::rank};
    } else if (owner != ancestors.end()) {
      roles[pid] = {Role::worker, *owner};
    } else if (process.maps_gpu_library && (process.orphaned || process.named_as_worker)) {
      roles[pid] = {Role::worker};
    } else {
      // It has not touched a GPU yet. PyTorch's launchers map the libraries too.
      roles[pid] = {process.maps_gpu_library && !launchers.contains(pid) ? Role::rank
                                                                         : Role::other};
    }
  }
  return roles;
}

void settle_ranks(std::vector<Process>& processes) {
  std::map<std::pair<std::optional<std::string>, int>, std::set<int>> claims;
  for (Process& process : processes) {
    if (process.role != Role::rank) {
      process.rank.reset();
      process.world_size.reset();
      process.communicators.clear();
    }
    if (const Communicator* largest = largest_communicator(process); largest && process.rank) {
      if (process.job) claims[{process.job, *process.rank}].insert(*largest->rank);
    }
  }
  for (Process& process : processes) {
    const Communicator* largest = largest_communicator(process);
    if (largest == nullptr) continue;
    if (!process.rank || claims[{process.job, *process.rank}].size() > 1) {
      process.rank = largest->rank;
      process.world_size = largest->size;
    }
  }
}

}  // namespace gputrace::collect
