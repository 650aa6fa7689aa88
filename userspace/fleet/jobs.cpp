#include "fleet/jobs.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "diagnose/activity.h"
#include "report/metrics/exposition.h"

namespace gputrace::fleet {
namespace {

std::optional<std::string> slurm_job_of(const Process& process) {
  const auto found = process.environment.find("SLURM_JOB_ID");
  return found == process.environment.end() ? std::nullopt : std::optional(found->second);
}

// A script of one process that fails has told its owner so; a rank that fails strands its peers.
bool has_crashed(const Process& process, bool has_peers) {
  if (process.state != ProcessState::exited) return false;
  if (process.fault) return true;
  if (!process.exit) return false;
  if (const auto& signal = process.exit->signal) {
    return signal != "SIGTERM" && signal != "SIGINT" && signal != "SIGHUP";
  }
  return has_peers && process.exit->status.value_or(0) != 0;
}

bool is_working(const diagnose::Rank& rank) {
  return rank.state == diagnose::RankState::moving ||
         (rank.state == diagnose::RankState::on_host && diagnose::activity_of(rank).working);
}

void keep_least(std::optional<Nanos>& least, std::optional<Nanos> value) {
  if (value && (!least || *value < *least)) least = std::max<Nanos>(*value, 0);
}

void add_process(JobStatus& status, const diagnose::Job& job, const diagnose::Rank& rank) {
  const Process& process = *rank.process;
  status.ranks.push_back(&process);
  if (!status.slurm_job) status.slurm_job = slurm_job_of(process);
  if (process.state != ProcessState::exited) ++status.live;
  if (has_crashed(process, job.size > 1)) status.crashed.push_back(&process);
  for (const Process* worker : rank.workers) {
    if (has_crashed(*worker, false)) status.crashed.push_back(worker);
  }
  keep_least(status.calls_idle_ns, process.idle_ns);
  for (const Communicator& communicator : process.communicators) {
    keep_least(status.collectives_idle_ns, communicator.idle_ns);
  }
}

bool answers_to(const diagnose::Job& job, std::string_view name) {
  return job_id(job) == name || std::ranges::any_of(job.ranks, [&](const diagnose::Rank& rank) {
           return rank.process->job == name || rank.process->pod == name ||
                  slurm_job_of(*rank.process) == name;
         });
}

}  // namespace

std::string job_id(const diagnose::Job& job) {
  if (job.name) return report::label_value(*job.name);
  const auto largest = std::ranges::min_element(job.groups, [](const auto& a, const auto& b) {
    return a.size != b.size ? a.size > b.size : a.id < b.id;
  });
  if (largest != job.groups.end()) return report::label_value("comm-" + largest->id);
  return "pid-" + std::to_string(job.ranks.front().process->pid);
}

std::vector<JobStatus> job_statuses(const std::vector<Snapshot>& hosts) {
  // A job that was restarted is two jobs with one id, until the first is forgotten.
  std::map<std::string, JobStatus> by_id;
  std::unordered_set<const Process*> seen;
  for (const diagnose::Job& job : diagnose::find_jobs(hosts)) {
    const std::string id = job_id(job);
    JobStatus& status = by_id[id];
    status.id = id;
    status.spans_hosts |= job.size > static_cast<int>(job.ranks.size());
    status.stalled |= job.stalled();
    for (const diagnose::Rank& rank : job.ranks) {
      status.working |= is_working(rank);
      if (seen.insert(rank.process).second) add_process(status, job, rank);
    }
  }
  std::vector<JobStatus> statuses;
  statuses.reserve(by_id.size());
  for (auto& [id, status] : by_id) statuses.push_back(std::move(status));
  return statuses;
}

bool keep_job(std::vector<Snapshot>& hosts, std::string_view name) {
  std::unordered_set<const Process*> wanted;
  for (const diagnose::Job& job : diagnose::find_jobs(hosts)) {
    if (!answers_to(job, name)) continue;
    for (const diagnose::Rank& rank : job.ranks) {
      wanted.insert(rank.process);
      wanted.insert(rank.workers.begin(), rank.workers.end());
    }
  }
  std::vector<Snapshot> kept_hosts;
  for (Snapshot& host : hosts) {
    std::vector<Process> kept;
    for (Process& process : host.processes) {
      if (wanted.contains(&process) || process.job == name) kept.push_back(std::move(process));
    }
    if (kept.empty() && !host.processes.empty()) continue;
    host.processes.swap(kept);
    kept_hosts.push_back(std::move(host));
  }
  hosts = std::move(kept_hosts);
  return !wanted.empty();
}

}  // namespace gputrace::fleet
