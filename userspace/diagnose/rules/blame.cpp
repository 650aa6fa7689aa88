#include "diagnose/rules/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "base/units.h"
#include "diagnose/place.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

const Dependency* strongest(const Case& c, const Rank& rank) {
  const auto held = c.waits.held_up_by(rank);
  const auto best = std::ranges::min_element(held, {}, [](const Dependency* dependency) {
    return std::pair(dependency->basis, -static_cast<std::ptrdiff_t>(dependency->waiters.size()));
  });
  return best == held.end() ? nullptr : *best;
}

std::string describe_counts(const Job& job, const Group& group) {
  std::map<std::uint64_t, Ranks> by_count;
  for (const Member& member : group.members) {
    if (member.called) by_count[*member.called].push_back(&job.ranks[member.rank]);
  }
  std::vector<std::string> parts;
  parts.reserve(by_count.size());
  for (const auto& [count, ranks] : by_count) {
    parts.push_back(fmt::format("{} by {}", format_count(count), name_of(ranks)));
  }
  if (parts.size() > kMostLines) {
    parts.resize(kMostLines);
    parts.emplace_back("more by the rest");
  }
  return fmt::format("Collectives launched on {}: {}.", name_of(group), fmt::join(parts, "; "));
}

std::string describe_dependency(const Job& job, const Dependency& dependency) {
  const std::string waiters = capitalised(name_of(dependency.waiters));
  const std::string laggards = name_of(dependency.laggards);
  switch (dependency.basis) {
    case Basis::counters:
      return describe_counts(job, *dependency.group);
    case Basis::positions:
      return fmt::format("{} called {} on {}, and {} has not called its other half.", waiters,
                         describe(dependency.operation), name_of(*dependency.group), laggards);
    case Basis::transfers:
      return fmt::format("{} {} an open {} on the network, and {} has nothing at its other end.",
                         waiters, agree(dependency.waiters, "has", "have"),
                         describe(dependency.operation), laggards);
    case Basis::init:
      return fmt::format("{} began to form a communicator without {}.", waiters, laggards);
    case Basis::stacks:
      break;
  }
  return "This rests on comparing stacks: NCCL's counters are unknown here, or leave out what the "
         "others wait in. A rank that does not wait may also have finished its part.";
}

// By the hosts' clocks, which may disagree.
bool seen_before_the_wait(const Rank& culprit, const Rank& waiter) {
  const auto began = time_before(*waiter.host, waiter.waited_ns);
  return culprit.host != waiter.host && began && culprit.host->time_ns &&
         *culprit.host->time_ns < *began;
}

Confidence weigh(const Case& c, const Rank& culprit, const Dependency& dependency,
                 std::vector<std::string>& evidence) {
  if (dependency.basis == Basis::stacks) return Confidence::possible;
  const Rank& waiter = **std::ranges::max_element(dependency.waiters, {}, &Rank::waited_ns);
  if (seen_before_the_wait(culprit, waiter)) {
    evidence.push_back(fmt::format(
        "By its clock, {} was looked at before the wait began on {}. Either the clocks differ, or "
        "that report is out of date.",
        culprit.host->name, waiter.host->name));
    return Confidence::likely;
  }
  const bool earlier_unfinished =
      dependency.basis == Basis::counters && culprit.call == nullptr &&
      std::ranges::any_of(dependency.laggards, [&](const Rank* other) {
        return other->state == RankState::waiting && !c.waits.depends(*other);
      });
  const bool proved = waiter.call != nullptr && waiter.call->confirmed_by_probe &&
                      dependency.basis != Basis::transfers && !culprit.waits();
  return proved && !earlier_unfinished ? Confidence::certain : Confidence::likely;
}

void add_expected_ranks(const Job& job, const Rank& rank, std::vector<int>& expected) {
  constexpr int kMostOnHost = 1024;
  for (const Communicator* one : rank.communicators) {
    if (one->size == job.size && one->rank == rank.number && one->local_ranks) {
      expected.insert(expected.end(), one->local_ranks->begin(), one->local_ranks->end());
    }
  }
  const auto local = environment_number(*rank.process, "LOCAL_RANK");
  const auto count = environment_number(*rank.process, "LOCAL_WORLD_SIZE");
  if (rank.shares_process || !local || !count || *local < 0 || *local > *rank.number ||
      *count > kMostOnHost || *count - *local > *job.size - *rank.number) {
    return;
  }
  for (int i = 0; i < *count; ++i) expected.push_back(*rank.number - *local + i);
}

}  // namespace

bool Case::has(std::string_view kind) const {
  return std::ranges::find(findings, kind, &Finding::kind) != findings.end();
}

bool Case::has_error() const {
  return std::ranges::find(findings, Severity::error, &Finding::severity) != findings.end();
}

bool Case::blames(const Rank& rank) const {
  return std::ranges::any_of(findings, [&](const Finding& finding) {
    return std::ranges::any_of(finding.culprits, [&](const Culprit& culprit) {
      return culprit.pid == rank.process->pid && culprit.rank == rank.number &&
             culprit.host == rank.host->name;
    });
  });
}

Finding blame(const Case& c, std::string kind, const Ranks& culprits) {
  const Ranks victims = c.waits.victims_of(culprits);
  Finding finding{.kind = std::move(kind),
                  .severity = Severity::error,
                  .confidence = Confidence::likely,
                  .culprits = culprits_of(culprits),
                  .waiting_ranks = numbers_of(victims)};
  const Dependency* first = strongest(c, *culprits.front());
  if (first == nullptr) return finding;
  std::unordered_set<const Dependency*> shown;
  for (std::size_t i = 0; i < culprits.size() && shown.size() < 3; ++i) {
    const Dependency* dependency = strongest(c, *culprits[i]);
    if (dependency == nullptr || !shown.insert(dependency).second) continue;
    finding.evidence.push_back(describe_dependency(c.job, *dependency));
  }
  if (first->group != nullptr) finding.communicator = first->group->id;
  finding.position = first->operation.position;
  finding.confidence = weigh(c, *culprits.front(), *first, finding.evidence);
  // Programs wait at CPU barriers on purpose: a server's ranks do between requests.
  if (first->waiters.front()->waits_on_cpu) finding.severity = Severity::warning;
  if (victims.size() > first->waiters.size() && shown.size() == 1) {
    finding.evidence.push_back(
        fmt::format("{} {} for it directly; the others wait in other operations.",
                    capitalised(name_of(first->waiters)), agree(first->waiters, "waits", "wait")));
  }
  return finding;
}

std::string omission(const Case& c, const Rank& culprit) {
  const Dependency* dependency = strongest(c, culprit);
  if (dependency == nullptr) return "";
  const Rank& waiter = *dependency->waiters.front();
  if (waiter.state == RankState::joining) return "joined the communicator that is being formed";
  if (dependency->basis == Basis::counters) return "launched " + describe(dependency->operation);
  if (dependency->group == nullptr) return "reached the point where the others wait";
  if (dependency->basis == Basis::transfers && !is_point_to_point(dependency->operation)) {
    return "launched the " + dependency->operation.operation;
  }
  return fmt::format("launched the {} {}",
                     dependency->operation.operation == "Recv" ? "Send to" : "Recv from",
                     name_of({&waiter}));
}

std::string who_waits(const Case& c, const Ranks& culprits) {
  Ranks victims = c.waits.victims_of(culprits);
  if (victims.empty()) {
    victims = ranks_where(c.job, [&](const Rank& rank) {
      return rank.waits() && !std::ranges::binary_search(culprits, &rank);
    });
    if (victims.empty()) return "";
    return fmt::format(" {} {} waiting.", capitalised(name_of(victims)),
                       agree(victims, "is", "are"));
  }
  const bool gone = std::ranges::all_of(
      victims, [](const Rank* rank) { return rank->state == RankState::exited; });
  return fmt::format(" {} {} for {}.", capitalised(name_of(victims)),
                     gone ? "died waiting" : agree(victims, "waits", "wait"),
                     agree(culprits, "it", "them"));
}

void explain_activity(Finding& finding, const Ranks& culprits) {
  constexpr std::size_t kMostInSummary = 2;
  const auto groups = group_by(culprits, [](const Rank& rank) { return activity_of(rank).doing; });
  std::vector<std::string> others;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const auto& [doing, ranks] = groups[i];
    const std::string subject =
        groups.size() > 1 ? capitalised(name_of(ranks)) : std::string(agree(ranks, "It", "They"));
    std::string sentence = fmt::format("{} {} {}.", subject, agree(ranks, "is", "are"), doing);
    if (i >= kMostInSummary) {
      others.push_back(std::move(sentence));
      continue;
    }
    const Activity activity = activity_of(*ranks.front());
    finding.summary += " " + sentence;
    if (activity.worker != nullptr) {
      const std::string whose = ranks.size() == 1 ? "Its" : capitalised(name_of({ranks[0]})) + "'s";
      finding.summary += fmt::format(" {} worker (pid {}) {}.", whose, activity.worker->pid,
                                     activity.worker_trouble);
      finding.culprits.push_back(
          {.host = ranks[0]->host->name, .pid = activity.worker->pid, .rank = ranks[0]->number});
    }
    for (std::string& line : activity_evidence(*ranks.front(), activity)) {
      finding.evidence.push_back(std::move(line));
    }
    if (i == 0 && !activity.working) finding.advice.push_back(activity.advice);
  }
  append_some(finding.evidence, std::move(others));
}

void allow_for_short_watch(const Job& job, Finding& finding) {
  const auto watched_long = [](const Rank& rank) { return rank.stuck && !rank.host->quick; };
  const auto watched_briefly = [](const Rank& rank) { return rank.host->quick; };
  if (std::ranges::any_of(job.ranks, watched_long) ||
      std::ranges::none_of(job.ranks, watched_briefly)) {
    return;
  }
  finding.confidence = std::min(finding.confidence, Confidence::likely);
  const Rank& rank = *std::ranges::find_if(job.ranks, watched_briefly);
  finding.advice.push_back(fmt::format(
      "This rests on a few seconds. To watch longer, on {}: `sudo gputrace --pid {} --duration 1m`",
      rank.host->name, rank.process->pid));
}

std::vector<std::string> where_they_wait(const Ranks& ranks) {
  std::vector<std::string> lines;
  for (const auto& [where, there] : group_by(ranks, [](const Rank& rank) {
         if (rank.call == nullptr) {
           return (rank.waits_on_cpu ? "at a CPU barrier" : "outside any traced call") +
                  place_of(rank);
         }
         const auto& inner = rank.call->inner_function;
         return "in " + rank.call->function + (inner ? " (" + *inner + ")" : "") + place_of(rank);
       })) {
    const Rank& longest = **std::ranges::max_element(there, {}, &Rank::waited_ns);
    lines.push_back(fmt::format("{} {} waited {} for {}.", capitalised(name_of(there)),
                                agree(there, "has", "have"), where, describe_wait(longest)));
  }
  return lines;
}

std::string name_of(const Group& group) {
  return fmt::format("communicator {} ({} ranks)", group.id, group.size);
}

std::vector<Gap> find_gaps(const Job& job) {
  std::vector<Gap> gaps;
  if (job.saw_every_rank()) return gaps;
  std::unordered_set<int> accounted;
  std::unordered_set<const Snapshot*> done;
  for (const Rank& rank : job.ranks) {
    if (!rank.number) return gaps;
    accounted.insert(*rank.number);
  }
  for (const Rank& rank : job.ranks) {
    if (*rank.number < 0 || *rank.number >= *job.size || !done.insert(rank.host).second) continue;
    const bool may_be_hidden = std::ranges::any_of(
        rank.host->processes, [](const Process& one) { return one.unreadable && !one.rank; });
    std::vector<int> expected;
    if (!may_be_hidden) add_expected_ranks(job, rank, expected);
    for (const int number : expected) {
      if (accounted.insert(number).second) gaps.push_back({rank.host, number});
    }
  }
  return gaps;
}

void blame_gaps(const std::vector<Gap>& gaps, Finding& finding) {
  for (std::size_t i = 0; i < std::min(gaps.size(), kMostCulprits); ++i) {
    finding.culprits.push_back({.host = gaps[i].host->name, .rank = gaps[i].rank});
  }
  finding.evidence.push_back(
      fmt::format("NCCL or the launcher places rank {} on {}, and no process there has that rank.",
                  gaps[0].rank, gaps[0].host->name));
}

std::string name_of(const std::vector<Gap>& gaps) {
  std::vector<int> numbers;
  std::vector<std::string> hosts;
  for (const Gap& gap : gaps) {
    numbers.push_back(gap.rank);
    if (hosts.empty() || hosts.back() != gap.host->name) hosts.push_back(gap.host->name);
  }
  return fmt::format("{} ({})", name_of_numbers(numbers), listed(hosts, 3));
}

}  // namespace gputrace::diagnose
