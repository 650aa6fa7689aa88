#include "analysis/stragglers.h"

#include <cmath>
#include <map>

#include "base/order.h"

// On a busy host every rank is late now and then. So a straggler must stand out from its peers,
// make steps longer, and have been late for some other reason than a wait for a core.
namespace gputrace::analysis {
namespace {

constexpr std::size_t kMostStragglers = 8;
constexpr std::size_t kWarmUpSteps = 2;
constexpr std::uint32_t kFewestSteadySteps = 3;
constexpr Nanos kShortestDelay = 20 * kMillisecond;
constexpr Nanos kShortestUnexplainedDelay = 200 * kMillisecond;
constexpr Nanos kDelayThatTwoProve = 500 * kMillisecond;
constexpr double kSmallestCost = 0.03;
constexpr double kSmallestSteadyCost = 0.15;
constexpr double kTimesItsPeers = 3;

// One rank's steps within the calls that were compared.
struct Delays {
  std::uint32_t steps = 0;
  double time = 0;
  double excess = 0;             // of its steps over the usual one, whoever caused it
  std::vector<Nanos> caused;     // for each step that it lengthened by being late
  std::uint32_t late_steps = 0;  // lengthened or not
  double late = 0;

  double share(double part) const { return time > 0 ? part / time : 0; }
  double cost() const {
    double total = 0;
    for (const Nanos delay : caused) total += static_cast<double>(delay);
    return share(total);
  }
};

Nanos usual_step(const Rank& rank) {
  const auto& steps = rank.process->steps;
  return steps ? std::clamp<Nanos>(steps->p50_ns.value_or(0), 0, 24 * kHour) : 0;
}

Delays delays_of(const Rank& rank, const RankLateness& lateness) {
  Delays delays;
  const auto& steps = rank.process->steps;
  if (!steps || !steps->recent_time_ns || !lateness.compared) return delays;
  const Nanos usual = usual_step(rank);
  const Nanos threshold = std::max(kShortestDelay, usual / 10);
  auto late = lateness.late.begin();
  Interval step{0, plausible_time(*steps->recent_time_ns)};
  for (std::size_t i = 0; i < steps->recent_us.size(); ++i) {
    step = {step.to, step.to + steps->recent_us[i] * kMicrosecond};
    Nanos own = 0;
    for (; late != lateness.late.end() && late->from + late->length() / 2 < step.to; ++late)
      own += late->to > step.from ? late->length() : 0;
    if (i < kWarmUpSteps || step.from < lateness.compared->from ||
        step.to > lateness.compared->to + kMillisecond) {
      continue;
    }
    ++delays.steps;
    delays.time += static_cast<double>(step.length());
    delays.late += static_cast<double>(own);
    delays.late_steps += own >= threshold / 2 ? 1 : 0;
    delays.excess += static_cast<double>(std::max<Nanos>(step.length() - usual, 0));
    const Nanos caused = std::min(own, step.length() - usual);
    if (caused >= threshold) delays.caused.push_back(caused);
  }
  return delays;
}

using LineId = std::tuple<Phase, std::optional<int>, std::string_view>;

LineId id_of_line(const StepLine& line) {
  return {line.phase, line.place.line, line.place.file ? std::string_view(*line.place.file) : ""};
}

double waiting(const StepProfile& profile) {
  return profile.split.gpu + profile.split.peers;
}

// What is usual among the ranks. Each median leans away from a straggler.
struct Peers {
  double cost = 0;
  double excess = 0;
  double late = 0;
  std::optional<double> waiting;
  std::size_t profiles = 0;
  std::map<LineId, double> line_shares;  // summed
};

Peers peers_of(const std::vector<Rank>& ranks, const std::vector<Delays>& delays) {
  Peers peers;
  std::vector<double> costs;
  std::vector<double> excesses;
  std::vector<double> lates;
  std::vector<double> waits;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (delays[i].steps == 0) continue;
    costs.push_back(delays[i].cost());
    excesses.push_back(delays[i].share(delays[i].excess));
    lates.push_back(delays[i].share(delays[i].late));
    const StepProfile* profile = profile_of(ranks[i]);
    if (profile == nullptr || profile->steps == 0) continue;
    waits.push_back(-waiting(*profile));
    for (const StepLine& line : profile->lines) peers.line_shares[id_of_line(line)] += line.share;
  }
  if (costs.size() < 2) return peers;
  peers.cost = low_median(costs);
  peers.excess = low_median(excesses);
  peers.late = low_median(lates);
  peers.profiles = waits.size();
  if (waits.size() > 1) peers.waiting = -low_median(waits);
  return peers;
}

// The line that takes it longest beyond what it takes its peers. Its share is that difference.
std::optional<StepLine> line_beyond_peers(const StepProfile& profile, const Peers& peers) {
  std::optional<StepLine> top;
  for (const StepLine& line : profile.lines) {
    const auto all = peers.line_shares.find(id_of_line(line));
    if (line.phase == Phase::peers || line.phase == Phase::gpu || all == peers.line_shares.end() ||
        peers.profiles < 2)
      continue;
    const double beyond =
        line.share - (all->second - line.share) / static_cast<double>(peers.profiles - 1);
    if (beyond > (top ? top->share : 0)) (top = line)->share = std::round(beyond * 1000) / 1000;
  }
  return top;
}

std::optional<Straggler> late_at_times(const Rank& rank, const RankLateness& lateness,
                                       Delays delays, const Peers& peers) {
  constexpr double kExplainingShare = 0.35;
  const StepProfile* profile = profile_of(rank);
  const SlowSteps* slow =
      profile != nullptr && profile->slow_steps ? &*profile->slow_steps : nullptr;
  const bool is_explained = slow != nullptr && slow->line && slow->line->share >= kExplainingShare;
  const double cost = delays.cost();
  if (cost < kTimesItsPeers * peers.cost) return std::nullopt;
  if (!is_explained) {
    // Across hosts, times alone cannot tell a rank that is late in many steps from its victims.
    if (lateness.across_hosts && 3 * delays.caused.size() > delays.steps) return std::nullopt;
    std::erase_if(delays.caused, [](Nanos delay) { return delay < kShortestUnexplainedDelay; });
  }
  // A wait for its GPU may be one for a collective, and so for another rank.
  if (is_explained && slow->line->phase == Phase::gpu && lateness.across_hosts &&
      3 * delays.caused.size() > delays.steps) {
    return std::nullopt;
  }
  if (delays.caused.size() < 2) return std::nullopt;
  // The small ones that any rank has would hide the size of its own.
  std::ranges::sort(delays.caused, std::greater());
  const Nanos second = delays.caused[1];
  std::erase_if(delays.caused, [second](Nanos delay) { return delay < second / 4; });
  const Nanos late = low_median(delays.caused);
  if (delays.caused.size() < (late >= kDelayThatTwoProve ? 2 : 3)) return std::nullopt;
  // On a GPU, a late call costs nothing while earlier work is still queued.
  const double lost = std::min(delays.cost(), lateness.on_gpu ? peers.excess : 1);
  const double own_doing = is_explained ? lost * (1 - 2 * slow->cpu_wait * slow->cpu_wait)
                                        : lost - (profile != nullptr ? profile->cpu_wait : 0);
  if (own_doing - peers.cost < kSmallestCost) return std::nullopt;
  return Straggler{.cost = lost,
                   .late_ns = late,
                   .steps = delays.steps,
                   .late_steps = delays.caused.size(),
                   .line = is_explained ? slow->line : std::nullopt};
}

bool is_beyond_chance(double cost, const StepProfile& profile) {
  return cost - profile.cpu_wait - 1 / std::sqrt(profile.samples) >= kSmallestSteadyCost;
}

// Its peers wait for their GPUs no less than it does, so only the times can show this. They must
// make the same wait: a rank that alone reads its loss falls behind its peers' hosts at no cost.
std::optional<Straggler> late_for_gpu(const Rank& rank, const RankLateness& lateness,
                                      const Delays& delays, const Peers& peers) {
  const StepProfile* profile = profile_of(rank);
  if (profile == nullptr || lateness.across_hosts || delays.late_steps < kFewestSteadySteps ||
      5 * delays.late_steps < 4 * delays.steps) {
    return std::nullopt;
  }
  const double late = delays.share(delays.late) - peers.late;
  // What it does besides waiting for its GPU must be too little to have made it late.
  if (!is_beyond_chance(late, *profile) || peers.waiting.value_or(1) - waiting(*profile) > late / 4)
    return std::nullopt;
  // Its longest wait may be the one for the collective, which is longer still for its peers.
  const StepLine* line = nullptr;
  double own_part = 0;
  for (const StepLine& wait : profile->lines) {
    const auto all = peers.line_shares.find(id_of_line(wait));
    if (wait.phase != Phase::gpu || wait.share < late * 0.75 || all == peers.line_shares.end())
      continue;
    if (const double part = wait.share / all->second; part > own_part)
      std::tie(line, own_part) = std::pair(&wait, part);
  }
  if (line == nullptr || own_part >= 1) return std::nullopt;
  return Straggler{.cost = late,
                   .late_ns = static_cast<Nanos>(std::min(late, 1.0) * delays.time / delays.steps),
                   .steps = delays.steps,
                   .line = *line};
}

// A rank that is late in most steps makes none longer than usual, and on another host looks just
// like a clock that is ahead. But it finds its peers ready, and so waits less than they do.
std::optional<Straggler> late_steadily(const Rank& rank, const RankLateness& lateness,
                                       const Delays& delays, const Peers& peers) {
  const StepProfile* profile = profile_of(rank);
  if (profile == nullptr || profile->steps < kFewestSteadySteps || !peers.waiting)
    return std::nullopt;
  const std::optional<StepLine> line = line_beyond_peers(*profile, peers);
  const double late = delays.share(delays.late) - peers.late;
  const double cost = *peers.waiting - waiting(*profile);
  if (!is_beyond_chance(cost, *profile) || !line || line->share < cost / 4 ||
      (!lateness.across_hosts && late < cost / 3)) {
    return std::nullopt;
  }
  return Straggler{.cost = cost,
                   .late_ns = static_cast<Nanos>(std::min(cost, 1.0) * delays.time / delays.steps),
                   .steps = profile->steps,
                   .line = line};
}

}  // namespace

const StepProfile* profile_of(const Rank& rank) {
  const auto& steps = rank.process->steps;
  return steps && steps->profile && steps->profile->samples >= StepProfile::kFewestSamples
             ? &*steps->profile
             : nullptr;
}

std::vector<Straggler> find_stragglers(const std::vector<Rank>& ranks,
                                       const std::vector<RankLateness>& lateness) {
  std::vector<Delays> delays;
  delays.reserve(ranks.size());
  for (std::size_t i = 0; i < ranks.size(); ++i) delays.push_back(delays_of(ranks[i], lateness[i]));
  const Peers peers = peers_of(ranks, delays);
  std::vector<Straggler> found;
  for (std::uint32_t i = 0; i < ranks.size(); ++i) {
    if (delays[i].steps == 0) continue;
    auto straggler = late_at_times(ranks[i], lateness[i], delays[i], peers);
    auto steady = late_steadily(ranks[i], lateness[i], delays[i], peers);
    if (!steady) steady = late_for_gpu(ranks[i], lateness[i], delays[i], peers);
    if (steady && (!straggler || steady->cost > 2 * straggler->cost)) {
      straggler = steady;
    } else if (steady && !straggler->line) {
      straggler->line = steady->line;
    }
    if (!straggler) continue;
    straggler->rank_index = i;
    straggler->cost = std::round(straggler->cost * 1000) / 1000;
    found.push_back(std::move(*straggler));
  }
  order_by(found, [](const Straggler& straggler) { return -straggler.cost; });
  found.resize(std::min(found.size(), kMostStragglers));
  return found;
}

}  // namespace gputrace::analysis
