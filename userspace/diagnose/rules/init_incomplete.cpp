#include <fmt/format.h>

#include <algorithm>

#include "diagnose/place.h"
#include "diagnose/reach.h"
#include "diagnose/rules/blame.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

constexpr std::string_view kInitAdvice =
    "Every rank must create the same communicators in the same order, `new_group()` included. "
    "Check that the world size matches the number of processes started.";

// One rank forms a new communicator while its peers wait for it in the old one.
void report_init_in_cycle(Case& c, const Ranks& joining) {
  const Ranks others =
      ranks_where(c.job, [](const Rank& rank) { return rank.state == RankState::waiting; });
  Ranks culprits = joining.size() <= others.size() ? joining : others;
  Finding finding = blame(c, "init_incomplete", culprits);
  finding.confidence = joining.size() == others.size() ? Confidence::possible : Confidence::likely;
  finding.summary = fmt::format(
      "{} {} forming a new communicator{}, which {} never joined: {} for {} in an existing one.",
      capitalised(name_in_full(joining)), agree(joining, "is", "are"), place_of(*joining.front()),
      name_in_full(others), agree(others, "it waits", "they wait"), name_of(joining));
  finding.advice.emplace_back(kInitAdvice);
  finding.advice.emplace_back(
      "PyTorch makes a communicator for each device that a group is used on. Pass `device_id=` to "
      "`init_process_group()`, so that a barrier does not guess another.");
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

Finding ranks_never_came(const Case& c, const Ranks& joining) {
  Finding finding{.kind = "init_incomplete",
                  .severity = Severity::error,
                  .confidence = Confidence::possible,
                  .waiting_ranks = numbers_of(joining)};
  if (const std::vector<Gap> gaps = find_gaps(c.job); !gaps.empty()) {
    finding.confidence = Confidence::likely;
    finding.summary = fmt::format("{} never joined the communicator: no such process is running.{}",
                                  capitalised(name_of(gaps)), who_waits(c, {}));
    blame_gaps(gaps, finding);
    finding.advice.emplace_back(
        "Read the launcher's log: the rank failed early, or never started.");
  } else {
    finding.summary = fmt::format(
        "{} {} for a communicator to form. We saw {} of {} ranks; the others may never have "
        "joined.",
        capitalised(name_in_full(joining)), agree(joining, "waits", "wait"), c.job.ranks.size(),
        *c.job.size);
    finding.advice.push_back("Look at the other ranks: " + command_for_all_hosts(c.job, "`"));
  }
  append_some(finding.evidence, where_they_wait(joining));
  finding.advice.emplace_back(kInitAdvice);
  return finding;
}

}  // namespace

void add_init_incomplete(Case& c) {
  const Ranks joining =
      ranks_where(c.job, [](const Rank& rank) { return rank.state == RankState::joining; });
  if (joining.empty() || !c.job.stalled()) return;
  const auto is_init = [](const Dependency* dependency) {
    return dependency->waiters.front()->state == RankState::joining;
  };
  const Ranks absent = unblamed_roots(c, [&](const Rank& rank) {
    return rank.state == RankState::on_host && !activity_of(rank).working &&
           std::ranges::all_of(c.waits.held_up_by(rank), is_init);
  });
  Finding finding;
  if (!absent.empty()) {
    finding = blame(c, "init_incomplete", absent);
    finding.summary = fmt::format("{} never {}.", capitalised(name_in_full(absent)),
                                  omission(c, *absent.front()));
    explain_activity(finding, absent);
    finding.summary += who_waits(c, absent);
    finding.advice.emplace_back(kInitAdvice);
  } else if (std::ranges::any_of(c.waits.cycle(), is_init, &Waits::Step::waits_in)) {
    report_init_in_cycle(c, joining);
    return;
  } else if (c.waits.roots().empty() && !c.has_error() && !c.job.saw_every_rank()) {
    finding = ranks_never_came(c, joining);
  } else {
    return;
  }
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

}  // namespace gputrace::diagnose
