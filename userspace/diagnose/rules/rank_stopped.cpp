#include <fmt/format.h>

#include "diagnose/place.h"
#include "diagnose/rules/blame.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {

// A stopped process stops its proxy thread too, so its counts do not matter.
void add_rank_stopped(Case& c) {
  const Ranks stopped =
      ranks_where(c.job, [](const Rank& rank) { return rank.state == RankState::stopped; });
  if (stopped.empty()) return;
  const Rank& first = *stopped.front();
  const bool frozen = first.process->state == ProcessState::frozen;
  Finding finding = blame(c, "rank_stopped", stopped);
  finding.confidence = Confidence::certain;
  if (!c.job.stalled()) finding.severity = Severity::warning;
  const std::string missed = omission(c, first);
  finding.summary =
      fmt::format("{} {} {}{}{}.{}", capitalised(name_in_full(stopped)),
                  agree(stopped, "is", "are"), frozen ? "frozen" : "stopped", place_of(first),
                  missed.empty() ? "" : ", and never " + missed, who_waits(c, stopped));
  finding.evidence.insert(
      finding.evidence.begin(),
      fmt::format("The kernel shows pid {} as {}.", first.process->pid,
                  frozen ? "frozen by its cgroup" : "stopped, by a signal or a debugger"));
  finding.advice.push_back(
      frozen ? "Thaw it: resume the job or unpause the container, whichever froze it."
             : fmt::format("Detach any debugger, or on {} run `kill -CONT {}`.", first.host->name,
                           first.process->pid));
  c.findings.push_back(std::move(finding));
}

}  // namespace gputrace::diagnose
