#include <fmt/format.h>

#include "diagnose/rules/blame.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {

// With no peer in sight that waits, this is only a warning: the rank may be alone, all ranks may
// share the fault, or its peers may be on other hosts.
void add_loader_stalled(Case& c) {
  if (!c.findings.empty() || c.job.stalled()) return;
  const Ranks starved = ranks_where(c.job, [](const Rank& rank) {
    return rank.state == RankState::on_host && !rank.workers.empty() && rank.thread != nullptr &&
           rank.thread->unchanged_ns >= threshold(*rank.host) &&
           reason_of(*rank.thread) == Reason::loader && activity_of(rank).worker != nullptr;
  });
  if (starved.empty()) return;
  Finding finding = blame(c, "loader_stalled", starved);
  finding.severity = Severity::warning;
  finding.summary = fmt::format("{} {} no data.", capitalised(name_in_full(starved)),
                                agree(starved, "gets", "get"));
  explain_activity(finding, starved);
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

}  // namespace gputrace::diagnose
