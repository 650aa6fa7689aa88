#include "diagnose/waits.h"

#include <algorithm>

#include "diagnose/cycle.h"
#include "diagnose/reason.h"

namespace gputrace::diagnose {
namespace {

// A rank that waits for its GPU with the lowest count is usually the one that read a result first.
// It holds the others up only if nothing that it launched can still be running.
bool has_finished(const Communicator& communicator) {
  const auto launched = launched_total(communicator);
  const bool uncounted =
      !communicator.operations.empty() && (is_point_to_point(communicator.operations.back()) ||
                                           !communicator.operations.back().position);
  if (communicator.size == 1 || communicator.state == CommunicatorState::destroyed) return true;
  if (launched && communicator.finished_total >= launched && !uncounted) return true;
  // Alone on its host, all of its traffic goes through the proxy.
  const bool alone = communicator.local_ranks && communicator.local_ranks->size() == 1;
  return alone && communicator.transfers && communicator.transfers->empty();
}

bool waits_only_for_itself(const Rank& rank) {
  return rank.state == RankState::waiting && rank.call != nullptr &&
         !rank.call->function.starts_with("nccl") && !rank.communicators.empty() &&
         std::ranges::all_of(rank.communicators,
                             [](const auto* one) { return has_finished(*one); });
}

bool at_barrier(const Rank& rank) {
  return rank.state == RankState::on_host && rank.thread != nullptr &&
         reason_of(*rank.thread) == Reason::barrier;
}

bool has_long_been_still(const Rank& rank, const Communicator& communicator) {
  return (rank.state == RankState::on_host || rank.state == RankState::stopped ||
          rank.state == RankState::leaving) &&
         communicator.state != CommunicatorState::destroyed &&
         communicator.idle_ns >= threshold(*rank.host);
}

void mark_waiting(Rank& rank, RankState state, Nanos waited) {
  rank.state = state;
  rank.waited_ns = waited;
  rank.stuck = true;
}

void infer_from_counters(Job& job, const Group& group) {
  if (group.least_called == group.most_called) return;
  const bool laggard_is_still = std::ranges::any_of(group.members, [&](const Member& member) {
    return member.called == group.least_called &&
           has_long_been_still(job.ranks[member.rank], *member.communicator);
  });
  // The sending side of a rooted collective can finish without the others.
  if (!laggard_is_still || is_rooted(collective_at(group, *group.least_called + 1))) return;
  for (const Member& member : group.members) {
    Rank& rank = job.ranks[member.rank];
    if (member.called > group.least_called && rank.state == RankState::on_host &&
        has_long_been_still(rank, *member.communicator)) {
      mark_waiting(rank, RankState::waiting, *member.communicator->idle_ns);
    }
  }
}

// The one kind of collective of which `ahead` has launched more than `behind`.
std::string only_extra_kind(const Communicator& ahead, const Communicator* behind) {
  std::string kind;
  for (const auto& [name, count] : ahead.launched) {
    if (behind != nullptr && behind->launched.contains(name) &&
        behind->launched.at(name) >= count) {
      continue;
    }
    if (!kind.empty()) return "";
    kind = name;
  }
  return kind;
}

}  // namespace

Waits::Waits(const Job& job) : job_(job), waits_in_(job.ranks.size()), holds_up_(job.ranks.size()) {
  const auto is_victim = [&](const Rank& rank) { return rank.stuck || gave_up(job, rank); };
  if (std::ranges::none_of(job.ranks, is_victim)) return;
  add(collective_dependencies(job, stale_));
  add(init_dependencies(job));
  add(peer_dependencies(job, "Recv"));
  // A small send ends without its receive, so it counts only where nothing else explains the wait.
  std::vector<Dependency> sends = peer_dependencies(job, "Send");
  std::erase_if(sends, [&](const Dependency& send) { return depends(*send.waiters.front()); });
  add(std::move(sends));
  resolve();
  for (const auto weaker_source : {replay_dependencies, stack_dependencies}) {
    if (!roots_.empty() || !cycle_.empty() || !stale_.empty()) return;
    add(weaker_source(job));
    resolve();
  }
}

void Waits::add(std::vector<Dependency> dependencies) {
  for (Dependency& dependency : dependencies) {
    if (dependency.waiters.empty() || dependency.laggards.empty()) continue;
    for (const Rank* rank : dependency.waiters) waits_in_[index(*rank)].push_back(all().size());
    for (const Rank* rank : dependency.laggards) holds_up_[index(*rank)].push_back(all().size());
    dependencies_.push_back(std::move(dependency));
  }
}

void Waits::resolve() {
  roots_ = ranks_where(job_, [&](const Rank& rank) {
    return !holds_up_[index(rank)].empty() && !depends(rank) &&
           (!rank.waits() || waits_only_for_itself(rank));
  });
  // A rank at a CPU barrier waits too, for whichever root is not there.
  if (!std::ranges::all_of(roots_, [](const Rank* rank) { return at_barrier(*rank); })) {
    std::erase_if(roots_, [](const Rank* rank) { return at_barrier(*rank); });
  }

  const std::size_t ranks = job_.ranks.size();
  Edges edges(ranks + dependencies_.size());
  for (std::size_t i = 0; i < ranks; ++i) {
    if (!job_.ranks[i].waits()) continue;
    for (const std::size_t dependency : waits_in_[i]) edges[i].push_back(ranks + dependency);
    for (const std::size_t dependency : holds_up_[i]) edges[ranks + dependency].push_back(i);
  }
  const std::vector<std::size_t> nodes = find_cycle(edges);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] >= ranks) continue;
    cycle_.push_back(
        {&job_.ranks[nodes[i]], &dependencies_[nodes[(i + 1) % nodes.size()] - ranks]});
  }
}

std::vector<const Dependency*> Waits::held_up_by(const Rank& rank) const {
  std::vector<const Dependency*> held;
  for (const std::size_t i : holds_up_[index(rank)]) held.push_back(&dependencies_[i]);
  return held;
}

Ranks Waits::victims_of(const Ranks& ranks) const {
  std::vector<bool> reached(job_.ranks.size());
  std::vector<bool> followed(dependencies_.size());
  for (const Rank* rank : ranks) reached[index(*rank)] = true;
  Ranks queue = ranks;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const std::size_t dependency : holds_up_[index(*queue[next])]) {
      if (followed[dependency]) continue;
      followed[dependency] = true;
      for (const Rank* waiter : dependencies_[dependency].waiters) {
        if (!reached[index(*waiter)]) queue.push_back(waiter);
        reached[index(*waiter)] = true;
      }
    }
  }
  queue.erase(queue.begin(), queue.begin() + static_cast<std::ptrdiff_t>(ranks.size()));
  std::ranges::sort(queue);
  return queue;
}

Operation collective_at(const Group& group, std::uint64_t position) {
  const Member* ahead = nullptr;
  const Communicator* behind = nullptr;
  for (const Member& member : group.members) {
    for (const Operation& operation : member.communicator->operations) {
      if (operation.position == position && !is_point_to_point(operation)) return operation;
    }
    if (!member.called) continue;
    if (*member.called + 1 == position) behind = member.communicator;
    if (member.called >= position && (ahead == nullptr || member.called < ahead->called)) {
      ahead = &member;
    }
  }
  const bool counted = ahead != nullptr && launched_total(*ahead->communicator) >= position;
  return {.position = position,
          .operation = counted ? only_extra_kind(*ahead->communicator, behind) : ""};
}

bool died_after_a_stall(const Rank& rank) {
  const auto& exit = rank.process->exit;
  if (rank.state != RankState::exited || !exit || exit->status == 0 || !exit->time_ns) return false;
  const Nanos dead_for = time_between(*exit->time_ns, rank.host->time_ns.value_or(*exit->time_ns));
  return !rank.seats.empty() && std::ranges::all_of(rank.seats, [&](const Seat& seat) {
    return time_between(dead_for, seat.communicator->idle_ns.value_or(0)) >= threshold(*rank.host);
  });
}

bool gave_up(const Job& job, const Rank& rank) {
  return died_after_a_stall(rank) && std::ranges::any_of(rank.seats, [&](const Seat& seat) {
           return launched_total(*seat.communicator) > job.groups[seat.group].least_called;
         });
}

void infer_waits(Job& job) {
  if (job.stalled()) return;
  for (const Group& group : job.groups) infer_from_counters(job, group);
  if (job.stalled()) return;
  for (Rank& rank : job.ranks) {
    if (!at_barrier(rank) || rank.thread->unchanged_ns < threshold(*rank.host)) continue;
    mark_waiting(rank, RankState::waiting, *rank.thread->unchanged_ns);
    rank.waits_on_cpu = true;
  }
}

}  // namespace gputrace::diagnose
