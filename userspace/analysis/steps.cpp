#include <cmath>
#include <map>

#include "analysis/state.h"
#include "analysis/stragglers.h"
#include "base/share.h"

namespace gputrace::analysis {
namespace {

std::optional<Nanos> median_time(const Job& job, std::optional<Nanos> Steps::* time) {
  std::vector<Nanos> times;
  for (const Rank& rank : job.ranks) {
    const auto& steps = rank.process->steps;
    if (const auto own = steps ? (*steps).*time : std::nullopt) times.push_back(*own);
  }
  return times.empty() ? std::nullopt : std::optional(low_median(times));
}

RankSteps steps_of_rank(const Rank& rank, const RankLateness& lateness) {
  RankSteps steps;
  const auto share_of = [&](const std::vector<Interval>& intervals) {
    const Nanos span = lateness.compared ? lateness.compared->length() : 0;
    return span > 0 ? rounded_share(static_cast<double>(total_length(intervals)) /
                                    static_cast<double>(span))
                    : 0;
  };
  if (lateness.compared) steps.late_share = share_of(lateness.late);
  if (const StepProfile* profile = profile_of(rank)) {
    Split& split = steps.split.emplace(profile->split);
    const double moved =
        lateness.on_gpu ? std::max(0.0, std::min(split.gpu, share_of(lateness.early) - split.peers))
                        : 0;
    split.gpu = rounded_share(split.gpu - moved);
    split.peers = rounded_share(split.peers + moved);
  }
  return steps;
}

// Where a wait for the GPU was taken for one for peers, its lines are those of the GPU.
std::optional<StepLine> top_line(const Job& job, Phase phase) {
  std::map<std::pair<std::optional<int>, std::string_view>, std::pair<double, const StepLine*>>
      sums;
  for (const Rank& rank : job.ranks) {
    const StepProfile* profile = profile_of(rank);
    if (profile == nullptr) continue;
    for (const StepLine& line : profile->lines) {
      if (line.phase != phase && (phase != Phase::peers || line.phase != Phase::gpu)) continue;
      auto& sum =
          sums[{line.place.line, line.place.file ? std::string_view(*line.place.file) : ""}];
      sum = {sum.first + line.share, &line};
    }
  }
  const auto top = std::ranges::max_element(sums, {}, [](const auto& s) { return s.second.first; });
  if (top == sums.end()) return std::nullopt;
  StepLine line = *top->second.second;
  line.share = top->second.first;
  return line;
}

void split_job(const Job& job, JobSteps& steps) {
  Split mean;
  double ranks = 0;
  double in_whole_steps = 0;
  for (const Rank& rank : job.ranks) {
    if (!rank.steps || !rank.steps->split) continue;
    ++ranks;
    in_whole_steps += profile_of(rank)->steps > 0 ? 1 : 0;
    for (const Phase phase : kPhases) mean[phase] += (*rank.steps->split)[phase];
  }
  if (ranks == 0) return;
  for (const Phase phase : kPhases) mean[phase] = rounded_share(mean[phase] / ranks);
  steps.split = mean;
  steps.split_is_of_steps = 2 * in_whole_steps > ranks;
  const Phase longest = std::ranges::max(kPhases, {}, [&](Phase phase) { return mean[phase]; });
  steps.main_line = top_line(job, longest);
  if (!steps.main_line) return;
  if (mean[longest] > 0) {
    const double part = steps.main_line->share / ranks / mean[longest];
    steps.main_line_part = rounded_share(std::min(part, 1.0));
  }
  steps.main_line->phase = longest;
  steps.main_line->share = mean[longest];
}

}  // namespace

void settle_steps(Job& job) {
  const auto has_steps = [](const Rank& rank) { return rank.process->steps.has_value(); };
  if (std::ranges::none_of(job.ranks, has_steps)) return;
  Lateness lateness = find_lateness(job.ranks, job.groups);
  for (std::size_t i = 0; i < job.ranks.size(); ++i) {
    if (has_steps(job.ranks[i]))
      job.ranks[i].steps = steps_of_rank(job.ranks[i], lateness.ranks[i]);
  }
  JobSteps steps{.p50_ns = median_time(job, &Steps::p50_ns),
                 .p99_ns = median_time(job, &Steps::p99_ns),
                 .mean_ns = median_time(job, &Steps::mean_ns),
                 .stragglers = find_stragglers(job.ranks, lateness.ranks),
                 .collectives = std::move(lateness.collectives)};
  split_job(job, steps);
  job.steps = std::move(steps);
}

}  // namespace gputrace::analysis
