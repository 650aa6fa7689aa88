#include "diagnose/precedence.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/units.h"
#include "diagnose/exceptions.h"
#include "diagnose/hardware/rules.h"
#include "diagnose/rdma/rdma.h"
#include "diagnose/remains/remains.h"

namespace gputrace::diagnose {
namespace {

// What, found further up, makes a rule moot.
enum class YieldsTo { nothing, proof, error, anything };

enum class Rests {
  on_events,
  on_stillness,  // it says that something does not move, which a short watch cannot make certain
};

struct Row {
  Findings (*rule)(const Case&);
  YieldsTo yields_to;
  Explained explains;
  Rests rests = Rests::on_stillness;
  bool leads = false;  // it needs the rows above it, but is read before them
};

// Root causes first: what breaks a rank comes before that rank's absence.
constexpr auto kPrecedence = std::to_array<Row>({
    {gpu_error, YieldsTo::nothing, Explained::where, Rests::on_events},
    {collective_mismatch, YieldsTo::nothing, Explained::proved, Rests::on_events},
    {rank_left_in_step, YieldsTo::error, Explained::proved},
    {first_failure, YieldsTo::nothing, Explained::proved, Rests::on_events},
    {rank_overtaken, YieldsTo::error, Explained::proved, Rests::on_events},
    {rank_crashed, YieldsTo::nothing, Explained::cause, Rests::on_events},
    {rank_exited, YieldsTo::proof, Explained::cause, Rests::on_events},
    {rank_stopped, YieldsTo::nothing, Explained::cause, Rests::on_events},
    {hidden_sync, YieldsTo::nothing, Explained::proved},
    {wait_cycle, YieldsTo::proof, Explained::proved},
    {opposite_launch_orders, YieldsTo::error, Explained::proved},
    {rdma_fault, YieldsTo::proof, Explained::where, Rests::on_stillness, true},
    {gpu_stalled, YieldsTo::error, Explained::where},
    {transfer_stalled, YieldsTo::error, Explained::where},
    {rank_in_teardown, YieldsTo::nothing, Explained::cause},
    {rank_never_joined, YieldsTo::nothing, Explained::cause},
    {ranks_never_came, YieldsTo::error, Explained::cause},
    {rank_absent, YieldsTo::nothing, Explained::cause},
    {rank_vanished, YieldsTo::error, Explained::cause, Rests::on_events},
    {rank_slow, YieldsTo::nothing, Explained::cause},
    {stuck_at_exit, YieldsTo::anything, Explained::cause},
    {loader_stalled, YieldsTo::anything, Explained::cause},
    {opposite_orders_between_jobs, YieldsTo::anything, Explained::proved},
    {no_progress, YieldsTo::anything, Explained::where},
    {file_server_outage, YieldsTo::proof, Explained::cause, Rests::on_events, true},
    {hardware_fault, YieldsTo::nothing, Explained::where, Rests::on_events, true},
    {rdma_suspicion, YieldsTo::error, Explained::no, Rests::on_stillness, true},
    {unexplained_stall, YieldsTo::error, Explained::no},
    {stuck_call, YieldsTo::nothing, Explained::no},
    {no_failure_left, YieldsTo::anything, Explained::no, Rests::on_events},
    {stale_reports, YieldsTo::nothing, Explained::no, Rests::on_events},
    {late_ranks, YieldsTo::error, Explained::no, Rests::on_events},
    {stragglers, YieldsTo::nothing, Explained::no, Rests::on_events},
    {slow_loader, YieldsTo::error, Explained::no, Rests::on_events},
});

void allow_for_short_watch(const Job& job, Finding& finding) {
  const auto watched_long = [](const Rank& rank) { return rank.stuck && !rank.host->quick; };
  const auto rank = std::ranges::find_if(job.ranks, [](const Rank& r) { return r.host->quick; });
  if (job.stall_is_proven || rank == job.ranks.end() ||
      std::ranges::any_of(job.ranks, watched_long)) {
    return;
  }
  finding.confidence = std::min(finding.confidence, Confidence::likely);
  finding.advice.push_back(fmt::format(
      "This rests on a few seconds. To watch longer, on {}: `sudo gputrace --pid {} --duration 1m`",
      rank->host->name, rank->process->pid));
}

void drop_accounted_for(const Job& job, Ranks& suspects, const Finding& finding) {
  const std::set<int> victims(finding.waiting_ranks.begin(), finding.waiting_ranks.end());
  const CulpritSet culprits(finding);
  const bool clears_victims = finding.kind == FindingKind::collective_mismatch;
  // Nobody is at fault for leaving a rank to wait in a call that it made too many.
  std::set<const Dependency*> of_its_making;
  for (const Dependency& dependency : job.waits.all()) {
    const auto is_culprit = [&](const Rank* waiter) { return culprits.contains(*waiter); };
    if (clears_victims && std::ranges::all_of(dependency.waiters, is_culprit))
      of_its_making.insert(&dependency);
  }
  const auto holds_up_only_culprits = [&](const Rank& rank) {
    return !of_its_making.empty() &&
           std::ranges::all_of(job.waits.held_up_by(rank), [&](const Dependency* each) {
             return of_its_making.contains(each);
           });
  };
  std::erase_if(suspects, [&](const Rank* rank) {
    return culprits.contains(*rank) || holds_up_only_culprits(*rank) ||
           (clears_victims && rank->number && victims.contains(*rank->number));
  });
}

// A fault that already leads keeps its place against a weaker one, and against its own echo in the
// kernel's log.
void put_first(Finding fault, bool has_rival, Findings& findings) {
  const bool yields =
      has_rival &&
      (fault.confidence < findings.front().confidence ||
       (fault.confidence == findings.front().confidence && fault.kind == FindingKind::nic_error));
  findings.insert(findings.begin() + (yields ? 1 : 0), std::move(fault));
}

// Only the kernel's or PyTorch's own clock can say this of a stall that began before we came.
void tell_how_long(const Job& job, Finding& lead) {
  if (!job.stall_is_proven || job.state != JobState::stalled || has_remains(job) ||
      lead.kind == FindingKind::no_progress || lead.kind == FindingKind::unexplained_stall) {
    return;
  }
  const bool exact = std::ranges::any_of(job.ranks, [&](const Rank& rank) {
    return rank.stuck && rank.waited_ns == job.stalled_ns && !rank.wait_is_lower_bound;
  });
  lead.summary += fmt::format(" The job has been stalled for {}{}.", exact ? "" : "at least ",
                              format_duration(*job.stalled_ns));
}

}  // namespace

Findings findings_in(const Job& job, const std::vector<Job>& jobs) {
  Case c{job, jobs, job.waits.roots()};
  Findings findings;
  std::set<YieldsTo> found;
  bool hardware_leads = false;
  for (const Row& row : kPrecedence) {
    if (found.contains(row.yields_to)) continue;
    for (Finding& finding : row.rule(c)) {
      finding.job = job.id;
      if (row.rests == Rests::on_stillness) allow_for_short_watch(job, finding);
      const bool guess = finding.confidence == Confidence::possible;
      found.insert(YieldsTo::anything);
      // A fault that may be a coincidence leaves the stall unexplained.
      if (finding.severity == Severity::error && !(row.leads && guess)) {
        found.insert(YieldsTo::error);
      }
      if (row.explains == Explained::proved) found.insert(YieldsTo::proof);
      c.explained =
          std::max(c.explained, guess ? std::min(row.explains, Explained::where) : row.explains);
      drop_accounted_for(job, c.suspects, finding);
      if (row.leads) {
        put_first(std::move(finding), std::exchange(hardware_leads, true), findings);
      } else {
        findings.push_back(std::move(finding));
      }
    }
  }
  const auto lead = std::ranges::find(findings, Severity::error, &Finding::severity);
  if (lead != findings.end() && !hardware_leads) {
    tell_of_exceptions(job, *lead);
    tell_how_long(job, *lead);
    if (!has_remains(job)) add_hardware_notes(c, *lead);
    add_rdma_notes(c, *lead);
  }
  return findings;
}

}  // namespace gputrace::diagnose
