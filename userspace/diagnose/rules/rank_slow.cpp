#include <fmt/format.h>

#include <algorithm>

#include "diagnose/rules/blame.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {

void add_rank_slow(Case& c) {
  const Ranks slow = unblamed_roots(c, [](const Rank& rank) { return activity_of(rank).working; });
  if (slow.empty()) return;
  Finding finding = blame(c, "rank_slow", slow);
  finding.severity = Severity::warning;
  // From outside, a loop that will end looks like one that will not.
  finding.confidence = std::min(finding.confidence, Confidence::likely);
  finding.summary = fmt::format("{} {} not yet {}.", capitalised(name_in_full(slow)),
                                agree(slow, "has", "have"), omission(c, *slow.front()));
  explain_activity(finding, slow);
  finding.summary += who_waits(c, slow);
  finding.advice.emplace_back(
      "It is working, so the job may go on by itself. If it is still on this line in a few "
      "minutes, suspect an endless loop or a hung file system.");
  finding.advice.emplace_back(
      "If this work is meant to take long, raise the process group's `timeout=`, or move the work "
      "out of the training step.");
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

}  // namespace gputrace::diagnose
