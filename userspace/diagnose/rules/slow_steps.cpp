#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "diagnose/rules/rules.h"

namespace gputrace::diagnose {
namespace {

constexpr double kSlowLoaderShare = 0.4;
constexpr std::uint32_t kStepsThatShowALoader = 3;

std::string describe_step_times(const JobSteps& steps) {
  return fmt::format("The usual step takes {}, and the mean is {}.",
                     format_duration(steps.p50_ns.value_or(0)),
                     format_duration(steps.mean_ns.value_or(0)));
}

std::string advice_on_line(const std::optional<StepLine>& line) {
  if (!line) return "No sample caught it while it was late. Watch for longer to get the line.";
  switch (line->phase) {
    case Phase::data:
      return "Look at its shard of the data, the storage under it, and its loader's workers.";
    case Phase::gpu:
      return "Compare its GPU's clocks and temperature with its peers' (`nvidia-smi -q -d "
             "PERFORMANCE`), and check that its batches are no larger.";
    default:
      return "Move that work off the training thread, or have all ranks do it in the same step, as "
             "with gc.disable() and a gc.collect() every so many steps.";
  }
}

Finding late_rank_finding(const Job& job, const JobSteps& steps, const Straggler& straggler) {
  const Rank& rank = job.ranks[straggler.rank_index];
  const auto& line = straggler.line;
  const std::string when =
      straggler.late_steps
          ? fmt::format("in {} of {} steps", *straggler.late_steps, straggler.steps)
          : "in a step, on average";
  Finding finding{
      .kind = FindingKind::straggler,
      .severity = Severity::warning,
      .confidence = Confidence::likely,
      .summary = fmt::format("{} is {} late {}{}{}. That costs the job {:.0f}% of its time.",
                             capitalised(name_in_full({&rank})), format_duration(straggler.late_ns),
                             when, line && line->phase == Phase::gpu ? ": its GPU is slower" : "",
                             line ? ", " + describe_where(*line) : "", straggler.cost * 100),
      .culprits = {culprit_of(rank)},
      .evidence = {describe_step_times(steps)},
      .advice = {advice_on_line(line)}};
  // Where it happens to be now says nothing.
  finding.culprits[0].place = line ? std::optional(line->place) : std::nullopt;
  if (straggler.late_steps) {
    finding.evidence.emplace_back(
        "In those steps it called a collective after most of its peers, and the step was longer by "
        "as much. Hosts' clocks need not agree for this.");
  }
  if (line && straggler.late_steps) {
    finding.evidence.push_back(
        fmt::format("Its stack samples show that it {} there.", phase_verb(line->phase)));
  } else if (line && line->phase == Phase::gpu) {
    finding.evidence.emplace_back(
        "It calls its collectives late because it still waits for its GPU, on a line that its "
        "peers have left.");
  } else if (line) {
    finding.evidence.push_back(fmt::format(
        "It {} there for {:.0f}% more of its time than its peers do, and they wait for it.",
        phase_verb(line->phase), line->share * 100));
  }
  return finding;
}

}  // namespace

Findings late_ranks(const Case& c) {
  Findings findings;
  if (!has_steps_worth_telling(c.job) || !c.job.steps) return findings;
  for (const Straggler& straggler : c.job.steps->stragglers)
    findings.push_back(late_rank_finding(c.job, *c.job.steps, straggler));
  return findings;
}

Findings slow_loader(const Case& c) {
  const std::optional<JobSteps>& steps = c.job.steps;
  if (!has_steps_worth_telling(c.job) || !steps || !steps->main_line) return {};
  const StepLine& line = *steps->main_line;
  // One rank's slow shard makes it a straggler, and a wait for a core is not the loader's doing.
  const Ranks fed_slowly = ranks_where(c.job, [](const Rank& rank) {
    const auto& own = rank.process->steps;
    return rank.steps && rank.steps->split && own && own->profile &&
           own->profile->steps >= kStepsThatShowALoader &&
           own->profile->split.data - own->profile->cpu_wait / 2 >= kSlowLoaderShare;
  });
  if (line.phase != Phase::data || 2 * fed_slowly.size() <= c.job.ranks.size()) return {};
  Finding finding{
      .kind = FindingKind::slow_loader,
      .severity = Severity::warning,
      .confidence = Confidence::likely,
      .summary = describe_main_line(*steps),
      .culprits = culprits_of(fed_slowly),
      .evidence = {describe_step_times(*steps),
                   "These are samples of the host's stack. A GPU may meanwhile still be "
                   "at work on the step before."},
      .advice = {"Give the loader more workers (`num_workers`, `persistent_workers`), "
                 "prepare the data ahead of time, or move it to faster storage."}};
  for (Culprit& culprit : finding.culprits) culprit.place = line.place;
  return {finding};
}

}  // namespace gputrace::diagnose
