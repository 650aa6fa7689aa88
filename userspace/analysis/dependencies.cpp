#include "analysis/dependencies.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/transfers.h"
#include "model/ending.h"

namespace gputrace::analysis {
namespace {

// A teardown waits for what the rank has launched, like any synchronisation.
bool can_be_held_up(const Job& job, const Rank& rank) {
  return rank.state == RankState::waiting || rank.state == RankState::leaving || gave_up(job, rank);
}

// The counts of a destroyed communicator may be older than its end, and ranks leave a slow init
// one by one.
bool count_is_current(const Rank& rank, const Communicator& communicator) {
  if (communicator.state == CommunicatorState::initializing) return false;
  return communicator.state != CommunicatorState::destroyed || !rank.waits();
}

// Clocks cannot be trusted across hosts. But where a whole host still launches on a communicator
// that others have long been stuck in, it was looked at before they were.
bool predates_stall(const Rank& rank, const Progress& progress,
                    const std::unordered_set<const Snapshot*>& stalled_hosts) {
  return rank.state == RankState::running && !stalled_hosts.contains(rank.host) &&
         !progress.idle_is_lower_bound && progress.idle_ns &&
         *progress.idle_ns < threshold(*rank.host) / 2;
}

// Only probes see the calls that a rank makes between our last reading and its end.
bool may_have_called_more(const Job& job, const Rank& rank) {
  const bool was_probed = rank.process->idle_ns || !rank.process->calls.empty();
  return rank.state == RankState::exited && !was_probed && !rank.process->remains &&
         !died_after_a_stall(job, rank) &&
         std::ranges::count(rank.communicators, CommunicatorState::destroying,
                            &Communicator::state) == 0;
}

// Such a laggard missed the oldest collective that is known to be open. Where none is, it missed
// the waiters' last, or nothing at all.
void allow_for_unread_calls(const Job& job, Dependency& dependency) {
  const auto is_uncertain = [&](const Rank* rank) { return may_have_called_more(job, *rank); };
  if (!std::ranges::all_of(dependency.laggards, is_uncertain)) return;
  const Group& group = *dependency.group;
  if (group.numbered_by_pytorch && group.most_finished) {
    const std::uint64_t open = std::min(*group.most_finished + 1, *group.most_called);
    if (open > dependency.operation.position) dependency.operation = called_at(group, open);
    return;
  }
  std::uint64_t last = *group.most_called;
  bool is_open = false;
  const std::unordered_set waiters(dependency.waiters.begin(), dependency.waiters.end());
  for (const Member& member : group.members) {
    if (!waiters.contains(&job.ranks[member.rank])) continue;
    last = std::min(last, *member.progress.called);
    is_open |= member.entering || !current_transfers(*member.communicator).empty();
  }
  dependency.operation = called_at(group, last);
  if (is_open) return;
  const auto ended_well = [](const Rank* rank) { return !ended_badly(ending_of(*rank->process)); };
  if (!std::ranges::all_of(dependency.laggards, ended_well)) return;
  dependency = {Basis::stacks, nullptr, {}, dependency.waiters, dependency.laggards};
  std::erase_if(dependency.waiters, [](const Rank* rank) { return waits_only_for_itself(*rank); });
}

Communicator being_formed(const Rank& rank) {
  Communicator forming;
  if (rank.call != nullptr && rank.call->arguments) forming.size = rank.call->arguments->size;
  for (const Communicator* one : rank.communicators) {
    if (one->state == CommunicatorState::initializing && one->size) return *one;
  }
  return forming;
}

}  // namespace

bool gave_up(const Job& job, const Rank& rank) {
  return died_after_a_stall(job, rank) &&
         std::ranges::any_of(rank.memberships, [&](const Membership& membership) {
           return job.member_of(membership).progress.called > job.group_of(membership).least_called;
         });
}

bool may_wait_in(const Rank& rank, const Group& group, const Member& member) {
  const Progress& progress = member.progress;
  if (progress.finished.value_or(0) >= progress.called.value_or(0)) return false;
  if (group.on_gpu()) return !rank.waits_on_cpu;
  if (rank.state == RankState::exited) return true;
  // Gloo's calls block the thread that makes them, so a rank waits in one group alone.
  const auto& pending = member.process_group->pending;
  const auto is_its_wait = [&](const PendingCall& call) { return &call == rank.pending; };
  return rank.waits_on_cpu && (pending.empty() || std::ranges::any_of(pending, is_its_wait));
}

std::vector<Dependency> collective_dependencies(const Job& job, Ranks& stale) {
  std::unordered_set<const Snapshot*> stalled_hosts;
  for (const Rank& rank : job.ranks) {
    if (rank.waits()) stalled_hosts.insert(rank.host);
  }
  std::vector<Dependency> found;
  for (const Group& group : job.groups) {
    std::vector<const Member*> current;
    for (const Member& member : group.members) {
      const Rank& rank = job.ranks[member.rank];
      if (!member.progress.called || !count_is_current(rank, *member.communicator)) continue;
      if (member.progress.called < group.most_called &&
          predates_stall(rank, member.progress, stalled_hosts)) {
        stale.push_back(&rank);
      } else {
        current.push_back(&member);
      }
    }
    if (current.empty()) continue;
    const auto called = [](const Member* member) { return *member->progress.called; };
    const std::uint64_t least = called(std::ranges::min(current, {}, called));
    Dependency dependency{.basis = Basis::counters, .group = &group};
    for (const Member* member : current) {
      const Rank& rank = job.ranks[member->rank];
      if (called(member) == least) {
        dependency.laggards.push_back(&rank);
      } else if (can_be_held_up(job, rank) && may_wait_in(rank, group, *member)) {
        dependency.waiters.push_back(&rank);
      }
    }
    if (dependency.waiters.empty()) continue;
    dependency.operation = called_at(group, least + 1);
    allow_for_unread_calls(job, dependency);
    found.push_back(std::move(dependency));
  }
  std::ranges::sort(stale);
  stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
  return found;
}

std::vector<Dependency> init_dependencies(const Job& job) {
  Dependency dependency{.basis = Basis::init};
  dependency.waiters = ranks_in(job, RankState::joining);
  if (dependency.waiters.empty()) return {};
  // Who belongs to a smaller communicator is not known until it has formed.
  const Communicator forming = being_formed(*dependency.waiters.front());
  const bool of_all = !forming.size || !job.size || forming.size == job.size;
  if (!of_all) dependency.basis = Basis::stacks;
  dependency.laggards = ranks_where(job, [&](const Rank& rank) {
    const bool joined =
        forming.id && std::ranges::count(rank.communicators, forming.id, &Communicator::id) > 0;
    const bool awaits_first_look =
        rank.state == RankState::unknown && !rank.process->unreadable && !rank.process->remains;
    return rank.state != RankState::joining && !joined && !awaits_first_look &&
           (of_all || !rank.waits());
  });
  return {std::move(dependency)};
}

}  // namespace gputrace::analysis
