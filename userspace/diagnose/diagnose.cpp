#include "diagnose/diagnose.h"

#include <algorithm>
#include <array>

#include "diagnose/hardware/rules.h"
#include "diagnose/hosts.h"
#include "diagnose/job.h"
#include "diagnose/reach.h"
#include "diagnose/rules/rules.h"
#include "diagnose/stall.h"
#include "diagnose/timing/straggler.h"

namespace gputrace::diagnose {
namespace {

// Root causes first: what breaks a rank comes before that rank's absence.
constexpr std::array kCauses{add_gpu_error,       add_collective_mismatch, add_rank_dead,
                             add_rank_stopped,    add_hidden_sync,         add_order_deadlock,
                             add_gpu_stalled,     add_transfer_stalled,    add_rank_in_teardown,
                             add_init_incomplete, add_rank_absent,         add_rank_vanished,
                             add_rank_slow,       add_loader_stalled};
constexpr std::array kSymptoms{add_unexplained_stall, add_stuck_call, add_stale_reports};

bool waits_for_gpu(const Job& job) {
  return std::ranges::any_of(job.ranks, [](const Rank& r) { return r.stuck && !r.waits_on_cpu; });
}

// These findings say where the job stopped, but a hardware fault may still be why.
bool leaves_cause_open(const Finding& finding) {
  return finding.kind == "gpu_stalled" || finding.kind == "transfer_stalled" ||
         finding.kind == "gpu_error" || finding.confidence == Confidence::possible;
}

}  // namespace

Document diagnose(std::vector<Snapshot> hosts) {
  Document document{.hosts = without_duplicates(std::move(hosts))};
  std::vector<Job> jobs = find_jobs(document.hosts);
  std::vector<Case> cases;
  for (Job& job : jobs) {
    infer_waits(job);
    cases.push_back({job, Waits(job), {}});
    for (const auto rule : kCauses) rule(cases.back());
    document.reach.push_back(reach_of(job));
  }
  add_order_deadlock_between(cases);

  std::vector<Stall> stalls;
  std::vector<Finding> of_sound_jobs;
  for (Case& c : cases) {
    if (waits_for_gpu(c.job)) {
      stalls.push_back(describe_stall(c.job));
      stalls.back().explained = !std::ranges::all_of(c.findings, leaves_cause_open);
    }
    for (const auto rule : kSymptoms) rule(c);
    std::vector<Finding>& into = c.has_error() ? document.findings : of_sound_jobs;
    for (Finding& finding : c.findings) {
      finding.job = c.job.name;
      into.push_back(std::move(finding));
    }
  }
  std::ranges::move(of_sound_jobs, std::back_inserter(document.findings));
  add_straggler_findings(document.hosts, document.findings);
  add_incomplete_view(document.hosts, document.findings);
  add_shared_gpu(jobs, document.findings);
  add_hardware_findings(document.hosts, stalls, document.findings);
  return document;
}

}  // namespace gputrace::diagnose
