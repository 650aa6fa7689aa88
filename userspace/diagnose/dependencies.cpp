#include <algorithm>
#include <map>
#include <unordered_set>

#include "diagnose/activity.h"
#include "diagnose/reason.h"
#include "diagnose/waits.h"
#include "model/functions.h"

namespace gputrace::diagnose {
namespace {

// A teardown waits for what the rank has launched, like any synchronisation.
bool can_wait_in(const Job& job, const Rank& rank) {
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
bool predates_stall(const Rank& rank, const Communicator& communicator,
                    const std::unordered_set<const Snapshot*>& stalled_hosts) {
  return rank.state == RankState::moving && !stalled_hosts.contains(rank.host) &&
         !communicator.idle_is_lower_bound && communicator.idle_ns &&
         *communicator.idle_ns < threshold(*rank.host) / 2;
}

// A member's newest operation of one name with each peer.
using Latest = std::map<int, const Operation*>;

Latest latest_by_peer(const Communicator& communicator, std::string_view name) {
  Latest latest;
  for (const Operation& operation : communicator.operations) {
    if (operation.operation == name && operation.peer && !operation.captured) {
      latest[*operation.peer] = &operation;
    }
  }
  return latest;
}

std::optional<std::uint64_t> count_with(const Communicator& communicator, const Latest& latest,
                                        int peer) {
  if (const auto found = latest.find(peer); found != latest.end()) return found->second->position;
  const auto& history = communicator.operations;
  const bool since_init = !history.empty() && history[0].position == 1 && history[0].time_ns;
  return since_init ? std::optional<std::uint64_t>(0) : std::nullopt;
}

bool was_called_last(const Communicator& communicator, const Operation& operation) {
  const Operation& last = communicator.operations.back();
  return &operation == &last || (operation.group && operation.group == last.group);
}

void add_from_history(const Job& job, const Group& group, std::string_view name,
                      std::vector<Dependency>& found) {
  std::vector<Latest> answers;
  answers.reserve(group.members.size());
  for (const Member& member : group.members) {
    answers.push_back(latest_by_peer(*member.communicator, name == "Recv" ? "Send" : "Recv"));
  }
  for (const Member& member : group.members) {
    const Rank& rank = job.ranks[member.rank];
    if (rank.state != RankState::waiting) continue;
    for (const auto& [peer, operation] : latest_by_peer(*member.communicator, name)) {
      const Member* other = group.find(peer);
      if (other == nullptr || other == &member) continue;
      const Rank& laggard = job.ranks[other->rank];
      const auto answered = count_with(*other->communicator, answers[other - group.members.data()],
                                       *member.communicator->rank);
      if (answered && operation->position) {
        if (operation->position <= answered) continue;
        found.push_back({Basis::positions, &group, *operation, {&rank}, {&laggard}});
      } else if (!laggard.waits() && was_called_last(*member.communicator, *operation)) {
        found.push_back({Basis::stacks, &group, *operation, {&rank}, {&laggard}});
      }
    }
  }
}

void add_from_transfers(const Job& job, const Group& group, std::string_view name,
                        std::vector<Dependency>& found) {
  const std::string_view direction = name == "Recv" ? "recv" : "send";
  for (const Member& member : group.members) {
    const Rank& rank = job.ranks[member.rank];
    if (rank.state != RankState::waiting || !member.communicator->transfers) continue;
    for (const Transfer& transfer : *member.communicator->transfers) {
      if (transfer.operation_count || transfer.direction != direction || !transfer.peer) continue;
      const Member* other = group.find(*transfer.peer);
      if (other == nullptr || !other->communicator->transfers) continue;
      const Rank& laggard = job.ranks[other->rank];
      const bool answered =
          std::ranges::any_of(*other->communicator->transfers, [&](const auto& t) {
            return t.direction != direction && t.peer == member.communicator->rank;
          });
      // Half a message means that the peer did launch its side.
      if (answered || transfer.received > 0) continue;
      const Operation operation{.operation = std::string(name), .peer = transfer.peer};
      found.push_back({Basis::transfers, &group, operation, {&rank}, {&laggard}});
    }
  }
}

Communicator being_formed(const Rank& rank) {
  Communicator forming;
  if (rank.call != nullptr && rank.call->arguments) forming.size = rank.call->arguments->size;
  for (const Communicator* one : rank.communicators) {
    if (one->state == CommunicatorState::initializing && one->size) return *one;
  }
  return forming;
}

bool uses_nccl(const Rank& rank) {
  return !rank.communicators.empty() || find_library(*rank.process, "nccl") != nullptr;
}

bool has_counts(const Rank& rank) {
  return std::ranges::any_of(
      rank.seats, [](const Seat& seat) { return launched_total(*seat.communicator).has_value(); });
}

bool is_uncounted(const Operation& operation) {
  const std::string& name = operation.operation;
  return operation.captured || (is_point_to_point(operation) && !operation.position) ||
         name == "AlltoAll" || name == "Gather" || name == "Scatter";
}

// It was seen to wait in something that equal counts do not show.
bool waits_uncounted(const Rank& rank) {
  if (rank.waits_on_cpu || (rank.thread != nullptr && in_uncounted_operation(*rank.thread))) {
    return true;
  }
  if (rank.call != nullptr && rank.call->function.starts_with("nccl") && !rank.call->arguments) {
    return true;
  }
  return std::ranges::any_of(rank.communicators, [](const Communicator* one) {
    return !one->operations.empty() && is_uncounted(one->operations.back());
  });
}

// Nothing shows that it does, but it could.
bool may_wait_uncounted(const Rank& rank) {
  if (!uses_nccl(rank)) return false;
  const bool replays = std::ranges::any_of(rank.process->calls, [](const CallStats& stats) {
    return stats.entered > 0 && kind_of(stats.function) == CallKind::graph_launch;
  });
  // A communicator that never ran a collective was probably made for sends and receives.
  return replays || !has_counts(rank) || std::ranges::any_of(rank.seats, [](const Seat& seat) {
           return launched_total(*seat.communicator) == 0 && seat.communicator->operations.empty();
         });
}

bool may_have_finished_its_part(const Rank& rank) {
  return std::ranges::any_of(rank.communicators, [](const Communicator* one) {
    return !one->operations.empty() && is_rooted(one->operations.back());
  });
}

}  // namespace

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
      if (!member.called || !count_is_current(rank, *member.communicator)) continue;
      if (member.called < group.most_called &&
          predates_stall(rank, *member.communicator, stalled_hosts)) {
        stale.push_back(&rank);
      } else {
        current.push_back(&member);
      }
    }
    if (current.empty()) continue;
    const std::uint64_t least = *(*std::ranges::min_element(current, {}, &Member::called))->called;
    Dependency dependency{.basis = Basis::counters, .group = &group};
    for (const Member* member : current) {
      const Rank& rank = job.ranks[member->rank];
      if (member->called == least) {
        dependency.laggards.push_back(&rank);
      } else if (can_wait_in(job, rank) && member->communicator->finished_total < member->called) {
        dependency.waiters.push_back(&rank);
      }
    }
    if (dependency.waiters.empty()) continue;
    dependency.operation = collective_at(group, least + 1);
    found.push_back(std::move(dependency));
  }
  std::ranges::sort(stale);
  stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
  return found;
}

std::vector<Dependency> peer_dependencies(const Job& job, std::string_view operation) {
  std::vector<Dependency> found;
  for (const Group& group : job.groups) {
    add_from_history(job, group, operation, found);
    add_from_transfers(job, group, operation, found);
  }
  return found;
}

std::vector<Dependency> init_dependencies(const Job& job) {
  Dependency dependency{.basis = Basis::init};
  dependency.waiters =
      ranks_where(job, [](const Rank& r) { return r.state == RankState::joining; });
  if (dependency.waiters.empty()) return {};
  // Who belongs to a smaller communicator is not known until it has formed.
  const Communicator forming = being_formed(*dependency.waiters.front());
  const bool of_all = !forming.size || !job.size || forming.size == job.size;
  if (!of_all) dependency.basis = Basis::stacks;
  dependency.laggards = ranks_where(job, [&](const Rank& rank) {
    const bool joined =
        forming.id && std::ranges::count(rank.communicators, forming.id, &Communicator::id) > 0;
    return rank.state != RankState::joining && !joined && (of_all || !rank.waits());
  });
  return {std::move(dependency)};
}

// NCCL does not count the collectives that a CUDA graph replays, but its proxy still carries them.
std::vector<Dependency> replay_dependencies(const Job& job) {
  std::vector<Dependency> found;
  for (const Group& group : job.groups) {
    Dependency dependency{.basis = Basis::transfers, .group = &group};
    for (const Member& member : group.members) {
      const Rank& rank = job.ranks[member.rank];
      if (rank.state != RankState::waiting || !member.communicator->transfers) continue;
      bool waits_in_replay = false;
      for (const Transfer& transfer : *member.communicator->transfers) {
        const Operation operation{.operation = transfer.operation.value_or("")};
        if (transfer.position || !transfer.operation_count || !transfer.operation ||
            is_rooted(operation))
          continue;
        waits_in_replay = true;
        const Member* peer = transfer.peer ? group.find(*transfer.peer) : nullptr;
        if (peer == nullptr || transfer.direction != "recv" || transfer.received > 0) continue;
        const Rank& laggard = job.ranks[peer->rank];
        const auto& own = peer->communicator->transfers;
        if (!own || !own->empty() || laggard.waits()) continue;
        dependency.operation = operation;
        dependency.laggards.push_back(&laggard);
      }
      if (waits_in_replay) dependency.waiters.push_back(&rank);
    }
    Ranks& laggards = dependency.laggards;
    std::ranges::sort(laggards);
    laggards.erase(std::unique(laggards.begin(), laggards.end()), laggards.end());
    found.push_back(std::move(dependency));
  }
  return found;
}

std::vector<Dependency> stack_dependencies(const Job& job) {
  Dependency dependency{.basis = Basis::stacks};
  dependency.waiters = ranks_where(job, [](const Rank& rank) { return rank.waits(); });
  const auto any_waiter = [&](auto test) {
    return std::ranges::any_of(dependency.waiters, [&](const Rank* rank) { return test(*rank); });
  };
  const bool seen = any_waiter(waits_uncounted);
  const bool conceivable = seen || any_waiter(may_wait_uncounted);
  dependency.laggards = ranks_where(job, [&](const Rank& rank) {
    return !rank.waits() && rank.state != RankState::unknown && !may_have_finished_its_part(rank) &&
           (conceivable || (uses_nccl(rank) && !has_counts(rank)));
  });
  // Many ranks beside a few that wait are more likely to be sound than to be at fault. But the last
  // stage of a pipeline does wait for all the others to work.
  const auto doubtful = std::ranges::count_if(
      dependency.laggards, [&](const Rank* rank) { return !seen || !activity_of(*rank).working; });
  if (static_cast<std::size_t>(doubtful) > dependency.waiters.size()) return {};
  return {std::move(dependency)};
}

}  // namespace gputrace::diagnose
