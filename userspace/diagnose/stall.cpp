#include "diagnose/stall.h"

#include <algorithm>
#include <unordered_set>

#include "diagnose/job.h"
#include "diagnose/waits.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

StalledRank stalled_rank(const Rank& rank) {
  StalledRank stalled{.host = rank.host,
                      .process = rank.process,
                      .identity = culprit_of(rank),
                      .waiting = rank.waits()};
  if (rank.waits() && rank.call != nullptr && !rank.call->age_is_lower_bound) {
    stalled.wait_began_ns = time_before(*rank.host, rank.waited_ns);
  }
  const Process& process = *rank.process;
  if (process.idle_ns && process.idle_ns < process.observed_ns) {
    stalled.last_progress_ns = time_before(*rank.host, *process.idle_ns);
  }
  return stalled;
}

bool may_be_unfinished(const Job& job, const Group& group) {
  return group.most_called > 0U && std::ranges::any_of(group.members, [&](const Member& member) {
           return job.ranks[member.rank].state == RankState::waiting &&
                  member.communicator->finished_total < member.called;
         });
}

bool last_is_collective(const Member& member) {
  const auto& operations = member.communicator->operations;
  return operations.empty() || !is_point_to_point(operations.back());
}

// With several communicators, only pending transfers or a history say which one is waited in.
const Group* stalled_group(const Job& job) {
  std::vector<const Group*> candidates;
  for (const Group& group : job.groups) {
    if (may_be_unfinished(job, group) && last_is_collective(group.members.front())) {
      candidates.push_back(&group);
    }
  }
  if (candidates.size() > 1) {
    std::erase_if(candidates, [](const Group* group) {
      return std::ranges::none_of(group->members, [](const Member& member) {
        return member.communicator->transfers && !member.communicator->transfers->empty();
      });
    });
  }
  return candidates.size() == 1 ? candidates.front() : nullptr;
}

std::uint64_t oldest_unfinished(const Job& job, const Group& group) {
  // A rank that waits with the lowest count waits for what it has launched itself.
  const bool laggard_waits = std::ranges::any_of(group.members, [&](const Member& member) {
    return member.called == group.least_called && job.ranks[member.rank].waits();
  });
  const bool level = group.least_called == group.most_called;
  std::uint64_t position = *group.least_called + (level || laggard_waits ? 0 : 1);
  for (const Member& member : group.members) {
    if (!member.communicator->transfers) continue;
    for (const Transfer& transfer : *member.communicator->transfers) {
      position = std::min(position, transfer.position.value_or(position));
    }
  }
  return std::max<std::uint64_t>(position, 1);
}

}  // namespace

Stall describe_stall(const Job& job) {
  Stall stall{.job = job.name, .saw_every_rank = job.saw_every_rank(), .quick = true};
  std::unordered_set<const Snapshot*> hosts;
  bool began_unseen = false;
  const Rank* longest = nullptr;
  for (const Rank& rank : job.ranks) {
    const StalledRank& stalled = stall.ranks.emplace_back(stalled_rank(rank));
    if (hosts.insert(rank.host).second) stall.hosts.push_back(rank.host);
    stall.last_progress_ns = std::max(stall.last_progress_ns, stalled.last_progress_ns);
    if (!rank.stuck) continue;
    stall.quick = stall.quick && rank.host->quick;
    began_unseen = began_unseen || !stalled.wait_began_ns;
    if (!stall.start_ns || stalled.wait_began_ns < stall.start_ns) {
      stall.start_ns = stalled.wait_began_ns;
    }
    if (longest == nullptr || rank.waited_ns > longest->waited_ns) longest = &rank;
  }
  if (began_unseen) stall.start_ns.reset();
  if (longest == nullptr) return stall;
  stall.age_ns = longest->waited_ns;
  stall.operation = longest->call != nullptr ? longest->call->function
                    : longest->waits_on_cpu  ? "a CPU barrier"
                                             : "a polling loop";
  if (const Group* group = stalled_group(job)) {
    stall.communicator = group->id;
    stall.position = oldest_unfinished(job, *group);
    const std::string name = collective_at(*group, *stall.position).operation;
    stall.operation = name.empty() ? "collective" : name;
    const bool lacks_a_rank = group->size == job.size && group->members.size() < job.ranks.size();
    stall.all_launched =
        !lacks_a_rank && std::ranges::all_of(group->members, [&](const Member& member) {
          return member.called >= stall.position;
        });
  }
  return stall;
}

}  // namespace gputrace::diagnose
