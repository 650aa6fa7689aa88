#include "analysis/waits.h"

#include <algorithm>

#include "analysis/cycle.h"
#include "analysis/dependencies.h"
#include "analysis/remains.h"

namespace gputrace::analysis {
namespace {

// Version 0.1.0 left CollNet's transfers out of its lists. Sockets have no CollNet.
bool lists_every_transfer(const Rank& rank) {
  const auto net = rank.process->environment.find("NCCL_NET");
  return rank.host->gputrace_version != "0.1.0" ||
         (net != rank.process->environment.end() && net->second == "Socket");
}

bool has_finished(const Rank& rank, const Communicator& communicator) {
  if (communicator.size == 1 || communicator.state == CommunicatorState::destroyed) return true;
  const auto launched = launched_total(communicator);
  const auto& history = communicator.operations;
  const bool uncounted =
      !history.empty() && (history.back().is_send_or_receive() || !history.back().position);
  if (launched && communicator.finished_total >= launched && !uncounted) return true;
  // Alone on its host, all of its traffic goes through the proxy.
  const bool alone = communicator.local_ranks && communicator.local_ranks->size() == 1;
  const bool proxy_is_idle = alone && communicator.transfers && communicator.transfers->empty() &&
                             lists_every_transfer(rank);
  return proxy_is_idle || std::ranges::any_of(rank.process->process_groups, [&](const auto& group) {
           return group.communicator && group.communicator == communicator.address &&
                  group.called && group.finished >= group.called && group.pending_total == 0;
         });
}

// In the store or a monitored barrier, which no group counts, with nothing of its own unfinished.
bool waits_outside_its_groups(const Job& job, const Rank& rank) {
  const auto is_settled = [&](const Membership& membership) {
    const Progress& progress = job.member_of(membership).progress;
    return progress.called && progress.finished >= progress.called;
  };
  return rank.waits_on_cpu && rank.pending == nullptr &&
         (rank.shows(Reason::barrier) || !rank.shows(Reason::gloo_work)) &&
         !rank.memberships.empty() && std::ranges::all_of(rank.memberships, is_settled);
}

}  // namespace

// A rank that waits for its GPU with the lowest count is usually the one that read a result first.
// It holds the others up only if nothing that it launched can still be running.
bool waits_only_for_itself(const Rank& rank) {
  return rank.state == RankState::waiting && rank.call != nullptr &&
         !rank.call->function.starts_with("nccl") && !rank.communicators.empty() &&
         std::ranges::all_of(rank.communicators,
                             [&](const auto* one) { return has_finished(rank, *one); });
}

Waits::Waits(const Job& job)
    : ranks_(job.ranks), groups_(job.groups), waits_in_(ranks_.size()), holds_up_(ranks_.size()) {
  const auto is_victim = [&](const Rank& rank) { return rank.stuck || gave_up(job, rank); };
  if (std::ranges::none_of(job.ranks, is_victim)) return;
  add(collective_dependencies(job, stale_));
  add(init_dependencies(job));
  add(peer_dependencies(job, OperationKind::receive));
  // A small send ends without its receive, so it counts only where nothing else explains the wait.
  std::vector<Dependency> sends = peer_dependencies(job, OperationKind::send);
  std::erase_if(sends, [&](const Dependency& send) { return depends(*send.waiters.front()); });
  add(std::move(sends));
  resolve(job);
  for (const auto weaker_source : {replay_dependencies, silence_dependencies, stack_dependencies}) {
    if (!roots_.empty() || !cycle_.empty() || !stale_.empty()) return;
    add(weaker_source(job));
    resolve(job);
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

void Waits::resolve(const Job& job) {
  // Then nobody is left who could end a wait in the store.
  const bool all_wait = job.saw_every_rank() && std::ranges::all_of(job.ranks, &Rank::waits);
  const auto holds_up_from_the_cpu = [&](const Rank& rank) {
    return rank.waits_on_cpu && std::ranges::any_of(holds_up_[index(rank)], [&](std::size_t i) {
             const Dependency& held = dependencies_[i];
             return !held.waiters.front()->waits_on_cpu ||
                    (all_wait && held.basis == Basis::counters &&
                     held.laggards.size() <= held.waiters.size() &&
                     waits_outside_its_groups(job, rank));
           });
  };
  roots_ = ranks_where(job, [&](const Rank& rank) {
    return !holds_up_[index(rank)].empty() && !depends(rank) &&
           (!rank.waits() || waits_only_for_itself(rank) || holds_up_from_the_cpu(rank));
  });
  // A rank at a CPU barrier waits too, for whichever root is not there.
  if (!std::ranges::all_of(roots_, &Rank::waits_on_cpu)) {
    std::erase_if(roots_, [](const Rank* rank) { return rank->waits_on_cpu; });
  }

  const std::size_t ranks = ranks_.size();
  Edges edges(ranks + dependencies_.size());
  for (std::size_t i = 0; i < ranks; ++i) {
    if (!ranks_[i].waits()) continue;
    for (const std::size_t dependency : waits_in_[i]) edges[i].push_back(ranks + dependency);
    for (const std::size_t dependency : holds_up_[i]) edges[ranks + dependency].push_back(i);
  }
  const std::vector<std::size_t> nodes = find_cycle(edges);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] >= ranks) continue;
    cycle_.push_back({&ranks_[nodes[i]], &dependencies_[nodes[(i + 1) % nodes.size()] - ranks]});
  }
}

std::vector<const Dependency*> Waits::held_up_by(const Rank& rank) const {
  std::vector<const Dependency*> held;
  for (const std::size_t i : holds_up_[index(rank)]) held.push_back(&dependencies_[i]);
  return held;
}

Ranks Waits::victims_of(const Ranks& ranks) const {
  std::vector<bool> reached(ranks_.size());
  std::vector<bool> followed(dependencies_.size() + groups_.size());
  Ranks queue;
  const auto reach = [&](const Rank* rank) {
    if (!reached[index(*rank)]) queue.push_back(rank);
    reached[index(*rank)] = true;
  };
  const auto is_new = [&](std::size_t edge) {
    const bool was_followed = followed[edge];
    followed[edge] = true;
    return !was_followed;
  };
  std::ranges::for_each(ranks, reach);
  const std::size_t culprits = queue.size();
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Rank& rank = *queue[next];
    for (const std::size_t dependency : holds_up_[index(rank)]) {
      if (is_new(dependency)) std::ranges::for_each(dependencies_[dependency].waiters, reach);
    }
    if (next < culprits || rank.waits_on_cpu) continue;
    // A GPU that is held in one collective does not begin those that were launched after it.
    for (const Membership& membership : rank.memberships) {
      const Group& group = groups_[membership.group];
      if (!group.on_gpu() || !is_new(dependencies_.size() + membership.group)) continue;
      for (const Member& member : group.members) {
        const Rank& peer = ranks_[member.rank];
        if (peer.waits() && !depends(peer) && may_wait_in(peer, group, member) &&
            !std::ranges::binary_search(roots_, &peer)) {
          reach(&peer);
        }
      }
    }
  }
  queue.erase(queue.begin(), queue.begin() + static_cast<std::ptrdiff_t>(culprits));
  std::ranges::sort(queue);
  return queue;
}

bool died_after_a_stall(const Job& job, const Rank& rank) {
  const auto& exit = rank.process->exit;
  if (rank.state != RankState::exited || !exit || exit->status == 0 || !exit->time_ns) return false;
  if (job.may_have_ended_well) return false;
  const Nanos dead_for = time_before(*rank.host, exit->time_ns).value_or(0);
  return !rank.memberships.empty() &&
         std::ranges::all_of(rank.memberships, [&](const Membership& membership) {
           const Nanos idle = job.member_of(membership).progress.idle_ns.value_or(0);
           return time_between(dead_for, idle) >= threshold(*rank.host);
         });
}

}  // namespace gputrace::analysis
