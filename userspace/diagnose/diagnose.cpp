#include "diagnose/diagnose.h"

#include <algorithm>

#include "diagnose/action.h"
#include "diagnose/hardware/host_checks.h"
#include "diagnose/hardware/rules.h"
#include "diagnose/hosts.h"
#include "diagnose/precedence.h"
#include "diagnose/reach.h"
#include "diagnose/remains/remains.h"

namespace gputrace::diagnose {
namespace {

bool has_an_error(const Findings& findings) {
  return std::ranges::count(findings, Severity::error, &Finding::severity) > 0;
}

void append(Findings& to, Findings findings) {
  std::ranges::move(findings, std::back_inserter(to));
}

void publish(const Job& job, const std::vector<Job>& jobs, Findings findings, JobStatus& status,
             Findings& all) {
  for (Finding& finding : findings) {
    const CulpritSet culprits(finding);
    for (std::size_t i = 0; finding.blames() && i < job.ranks.size(); ++i) {
      status.ranks[i].culprit |= culprits.contains(job.ranks[i]);
    }
    status.finding_indexes.push_back(all.size());
    all.push_back(std::move(finding));
  }
  const auto lead = std::ranges::find(status.finding_indexes, Severity::error,
                                      [&](std::uint32_t index) { return all[index].severity; });
  status.action =
      action_for(job, jobs, lead != status.finding_indexes.end() ? &all[*lead] : nullptr);
}

}  // namespace

Document diagnose(std::vector<Snapshot> hosts) {
  Document document{.hosts = without_duplicates(std::move(hosts))};
  const std::vector<Job> jobs = analysis::find_jobs(document.hosts);
  document.jobs = statuses_of(jobs, document.hosts);
  std::vector<Findings> by_job;
  Findings of_jobs = shared_gpu(jobs);
  for (const Job& job : jobs) {
    by_job.push_back(findings_in(job, jobs));
    if (has_remains(job)) {
      place_kernel_logs(job, document.hosts, by_job.back());
      tell_of_sources(job, document.hosts, by_job.back());
    }
    document.reach.push_back(reach_of(job));
  }
  std::set<FindingKind> reported;
  for (const Finding& finding : of_jobs) reported.insert(finding.kind);
  for (const Findings& findings : by_job) {
    for (const Finding& finding : findings) reported.insert(finding.kind);
  }
  HostFindings of_hosts = examine_hosts(document.hosts, jobs, reported);

  document.findings = std::move(of_hosts.errors);
  for (std::uint32_t index = 0; index < document.findings.size(); ++index) {
    const CulpritSet hit(document.findings[index]);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (std::ranges::any_of(jobs[i].ranks, [&](const Rank& r) { return hit.contains(r); })) {
        document.jobs[i].finding_indexes.push_back(index);
      }
    }
  }
  for (const bool in_trouble : {true, false}) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (has_an_error(by_job[i]) != in_trouble) continue;
      publish(jobs[i], jobs, std::exchange(by_job[i], {}), document.jobs[i], document.findings);
    }
  }
  append(document.findings, examine_untraced_hosts(document.hosts));
  add_incomplete_view(document.hosts, document.findings);
  append(document.findings, std::move(of_jobs));
  append(document.findings, std::move(of_hosts.warnings));
  return document;
}

}  // namespace gputrace::diagnose
