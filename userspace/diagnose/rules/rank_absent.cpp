#include <fmt/format.h>

#include "diagnose/rules/blame.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

// The whole job has ended, this rank after those that timed out waiting for it.
bool outlived_its_victims(const Case& c, const Rank& rank) {
  return rank.state == RankState::exited && !c.job.stalled();
}

}  // namespace

void add_rank_absent(Case& c) {
  const Ranks absent = unblamed_roots(c, [&](const Rank& rank) {
    if (outlived_its_victims(c, rank)) return true;
    return rank.state != RankState::exited && rank.state != RankState::stopped &&
           rank.state != RankState::leaving && !activity_of(rank).working;
  });
  if (absent.empty()) return;
  const Rank& first = *absent.front();
  Finding finding = blame(c, "rank_absent", absent);
  finding.summary =
      fmt::format("{} never {}.", capitalised(name_in_full(absent)), omission(c, first));
  if (outlived_its_victims(c, first)) {
    finding.summary +=
        fmt::format(" {} later {}.", capitalised(name_of({&first})), describe_exit(*first.process));
    finding.advice.emplace_back(
        "Read this rank's log, not that of the ranks that timed out. To see its line, attach "
        "before the timeout, or run `gputrace agent`.");
  } else {
    explain_activity(finding, absent);
  }
  if (first.call != nullptr) {
    finding.evidence.emplace_back("Every collective that it did launch has finished there.");
  }
  finding.summary += who_waits(c, absent);
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

}  // namespace gputrace::diagnose
