#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/units.h"
#include "diagnose/rules/rules.h"
#include "model/functions.h"

namespace gputrace::diagnose {
namespace {

constexpr std::size_t kFewestCollectives = 8;
constexpr double kLateShare = 0.8;
// The scheduler alone makes a rank late by a few milliseconds.
constexpr Nanos kSmallestLag = 10 * kMillisecond;
// Of the time between collectives. Less is not worth anyone's attention.
constexpr double kSmallestLagShare = 0.1;
// How much less of its time a rank on another host must spend waiting than its peers do.
constexpr double kSmallestWaitGap = 0.1;
constexpr std::size_t kMostStragglers = 8;

struct Launches {
  const Rank* rank;
  const Group* group;
  std::map<std::uint64_t, Nanos> times;  // by position
};

struct Lateness {
  const Launches* member;
  std::size_t compared = 0;
  std::size_t late = 0;
  std::size_t last = 0;
  Nanos lag_ns = 0;  // the median, behind the median rank
  Nanos interval_ns = 0;
  std::size_t peers = 0;
  // Only across hosts: the share of time in CUDA waits, of this rank and of the median rank.
  std::optional<std::pair<double, double>> waits;
};

template <typename T>
T lower_median(std::vector<T> values) {
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// Sends and receives have positions of their own, and a captured collective did not run.
std::map<std::uint64_t, Nanos> launch_times(const Communicator& communicator) {
  std::map<std::uint64_t, Nanos> launches;
  for (const Operation& op : communicator.operations) {
    if (op.position && op.time_ns > 0 && op.launched && !op.captured && !op.peer) {
      launches.emplace(*op.position, *op.time_ns);
    }
  }
  return launches;
}

std::vector<Launches> launches_in(const Job& job, const Group& group) {
  std::vector<Launches> all;
  for (const Member& member : group.members) {
    const Rank& rank = job.ranks[member.rank];
    if (rank.stuck) return {};
    if (member.communicator->operations.size() < kFewestCollectives) continue;
    all.push_back({&rank, &group, launch_times(*member.communicator)});
  }
  return all;
}

// Those of `compared` that are late, taking all their clocks to agree.
std::vector<Lateness> late_members(const std::vector<const Launches*>& compared) {
  std::map<std::uint64_t, std::vector<Nanos>> times;
  for (const Launches* member : compared) {
    for (const auto& [position, time] : member->times) times[position].push_back(time);
  }
  std::erase_if(times, [&](const auto& at) { return at.second.size() * 2 <= compared.size(); });
  if (compared.size() < 2 || times.size() < kFewestCollectives) return {};
  for (auto& [position, all] : times) std::ranges::sort(all);
  const auto usual = [](const std::vector<Nanos>& all) { return all[(all.size() - 1) / 2]; };
  const auto& [first, first_times] = *times.begin();
  const auto& [final, final_times] = *times.rbegin();
  const double interval = static_cast<double>(usual(final_times) - usual(first_times)) /
                          static_cast<double>(final - first);
  if (interval < 0) return {};
  const Nanos threshold = std::max(kSmallestLag, static_cast<Nanos>(interval * kSmallestLagShare));

  std::vector<Lateness> found;
  for (const Launches* member : compared) {
    Lateness lateness{.member = member, .peers = compared.size() - 1};
    std::vector<Nanos> lags;
    for (const auto& [position, time] : member->times) {
      const auto all = times.find(position);
      if (all == times.end()) continue;
      lags.push_back(time - usual(all->second));
      lateness.late += lags.back() >= threshold ? 1 : 0;
      lateness.last += time == all->second.back() ? 1 : 0;
    }
    lateness.compared = lags.size();
    if (lags.size() < kFewestCollectives || lateness.late < kLateShare * lags.size()) continue;
    lateness.lag_ns = lower_median(std::move(lags));
    lateness.interval_ns = static_cast<Nanos>(interval);
    found.push_back(lateness);
  }
  return found;
}

// Durations come from one clock, so unlike times they can be compared between hosts.
std::optional<double> waiting_share(const Process& process) {
  if (process.observed_ns <= 0 || process.calls.empty()) return std::nullopt;
  double waited = 0;
  for (const CallStats& stats : process.calls) {
    const CallKind kind = kind_of(stats.function);
    if ((kind == CallKind::sync || kind == CallKind::copy) && stats.total_ns && stats.sampled > 0) {
      waited += static_cast<double>(*stats.total_ns) / stats.sampled;
    }
  }
  return waited / static_cast<double>(*process.observed_ns);
}

// A host whose clock is ahead looks just like a late one. The difference is that a late rank finds
// its peers ready, and so waits less than they do.
std::vector<Lateness> late_across_hosts(const std::vector<const Launches*>& compared) {
  std::vector<Lateness> found = late_members(compared);
  if (found.empty()) return {};
  std::vector<double> shares;
  for (const Launches* member : compared) {
    if (const auto share = waiting_share(*member->rank->process)) shares.push_back(-*share);
  }
  if (shares.size() < 2) return {};
  const double usual = -lower_median(std::move(shares));
  for (Lateness& lateness : found) {
    const auto own = waiting_share(*lateness.member->rank->process);
    if (own && usual - *own >= kSmallestWaitGap) lateness.waits = {*own, usual};
  }
  std::erase_if(found, [](const Lateness& lateness) { return !lateness.waits; });
  return found;
}

std::vector<Lateness> late_on_communicator(const std::vector<Launches>& members) {
  std::vector<const Launches*> everyone;
  std::map<std::string_view, std::vector<const Launches*>> by_host;
  for (const Launches& member : members) {
    everyone.push_back(&member);
    by_host[member.rank->host->name].push_back(&member);
  }
  std::vector<Lateness> found;
  if (by_host.size() > 1) found = late_across_hosts(everyone);
  for (const auto& [name, compared] : by_host) {
    std::ranges::copy(late_members(compared), std::back_inserter(found));
  }
  return found;
}

Finding straggler_finding(const Lateness& lateness) {
  const Rank& rank = *lateness.member->rank;
  Finding finding{
      .kind = FindingKind::straggler,
      .severity = Severity::warning,
      .confidence = lateness.waits ? Confidence::possible : Confidence::likely,
      .summary = fmt::format("{} launches its collectives {} after its peers.",
                             capitalised(name_in_full({&rank})), format_duration(lateness.lag_ns)),
      .culprits = {culprit_of(rank)}};
  locate(finding, lateness.member->group, std::nullopt);
  finding.evidence = {
      fmt::format("Of {} collectives compared, it was late for {} and the last of {} ranks for {}.",
                  lateness.compared, lateness.late, lateness.peers + 1, lateness.last),
      fmt::format("The figure is its median lag behind the median rank. A collective is launched "
                  "every {}.",
                  format_duration(lateness.interval_ns)),
      lateness.waits
          ? fmt::format("The times come from the clocks of different hosts, which may disagree. "
                        "But it also spends {:.0f}% of its time waiting for the GPU, against "
                        "{:.0f}% for its peers.",
                        lateness.waits->first * 100, lateness.waits->second * 100)
          : "All the times compared come from the clock of its own host."};
  finding.advice = {
      "Look at what it does between collectives: a slower data loader, larger batches, logging, "
      "too few CPU cores, or a throttled GPU (`nvidia-smi -q -d PERFORMANCE`).",
      "These are launch times on the host. A late launch costs nothing while the GPU still has "
      "earlier work queued."};
  return finding;
}

}  // namespace

Findings stragglers(const Case& c) {
  std::vector<std::vector<Launches>> by_group;
  std::vector<Lateness> all;
  for (const Group& group : c.job.groups) {
    std::ranges::copy(late_on_communicator(by_group.emplace_back(launches_in(c.job, group))),
                      std::back_inserter(all));
  }
  Findings findings;
  // Each process once, with its surest and then its largest lag.
  std::ranges::sort(all, std::greater<>(), [](const Lateness& lateness) {
    return std::pair(!lateness.waits, lateness.lag_ns);
  });
  std::set<const Process*> named;
  // Its steps say more of it.
  if (has_steps_worth_telling(c.job)) {
    for (const Straggler& straggler : c.job.steps->stragglers) {
      std::erase_if(all, [&](const Lateness& lateness) {
        return lateness.member->rank->process == c.job.ranks[straggler.rank_index].process;
      });
    }
  }
  for (const Lateness& lateness : all) {
    if (named.insert(lateness.member->rank->process).second && named.size() <= kMostStragglers) {
      findings.push_back(straggler_finding(lateness));
    }
  }
  if (named.size() > kMostStragglers) {
    findings.back().evidence.push_back(
        fmt::format("{} more ranks are late as well.", named.size() - kMostStragglers));
  }
  return findings;
}

}  // namespace gputrace::diagnose
