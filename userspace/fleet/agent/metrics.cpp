#include "fleet/agent/metrics.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/file.h"
#include "base/order.h"
#include "base/text.h"
#include "fleet/jobs.h"
#include "report/metrics/rdma.h"
#include "report/metrics/steps.h"

namespace gputrace::fleet {
namespace {

using report::Exposition;
using report::Labels;
using Jobs = std::vector<JobView>;

// A job that restarts its ranks keeps its dead ones in the snapshot, but is no longer in trouble.
constexpr Nanos kDeathIsNewsFor = 5 * kMinute;

double seconds_of(Nanos nanos) {
  return static_cast<double>(nanos) / kSecond;
}

// `run` is left out where it is empty, which is the same to Prometheus.
Labels labels_of(const JobView& job, Labels more = {}) {
  if (!job.run.empty()) more.emplace_back("run", job.run);
  more.insert(more.begin(), {"job_id", job.id});
  return more;
}

Nanos oldest_call(const JobView& job) {
  Nanos oldest = 0;
  for (const Process* rank : job.ranks) {
    if (rank->state == ProcessState::exited) continue;
    for (const Thread& thread : rank->threads)
      oldest = std::max(oldest, thread.call ? thread.call->age_ns : 0);
  }
  return oldest;
}

double dead_ranks(const JobView& job, Nanos now) {
  return static_cast<double>(std::ranges::count_if(job.crashed, [&](const Process* process) {
    const Nanos died = process->exit ? process->exit->time_ns.value_or(now) : now;
    return process->role == Role::rank && (job.is_held_up() || now - died < kDeathIsNewsFor);
  }));
}

void write_jobs(Exposition& out, const Snapshot& host, const Jobs& jobs) {
  out.gauge("job_ranks", "Live processes of the job on this host.");
  for (const JobView& job : jobs) {
    out.sample(
        labels_of(job, {{"slurm_job", job.slurm_job.value_or("")}, {"node_name", host.name}}),
        job.live);
  }
  out.gauge("job_state", "1 for the job's state, from this host's view alone.");
  for (const JobView& job : jobs) {
    out.sample(labels_of(job, {{"state", std::string(to_string(job.status->state))}}), 1);
  }
  const auto for_each_job = [&](std::string_view name, std::string_view help, auto value) {
    out.gauge(name, help);
    for (const JobView& job : jobs) out.sample(labels_of(job), std::invoke(value, job));
  };
  for_each_job("job_stalled", "1 if the job is stalled on this host, or waits for a slow rank.",
               &JobView::is_held_up);
  for_each_job("job_stalled_seconds", "For how long it has not advanced, at least; else 0.",
               [](const JobView& job) {
                 return job.is_held_up() ? seconds_of(job.status->stalled_ns.value_or(0)) : 0;
               });
  for_each_job("job_working",
               "1 if a rank on this host is at work, as on a checkpoint, or awaits a request.",
               &JobView::is_at_work);
  for_each_job("job_dead_ranks", "Ranks on this host that crashed or were killed lately.",
               [&](const JobView& job) { return dead_ranks(job, host.time_ns.value_or(0)); });
  for_each_job("oldest_open_call_age_seconds",
               "Age of the job's oldest open call on this host; 0 if none.",
               [](const JobView& job) { return seconds_of(oldest_call(job)); });
}

void write_ranks(Exposition& out, const Jobs& jobs) {
  std::set<Labels> ranks;
  for (const JobView& job : jobs) {
    for (const Process* rank : job.ranks) {
      if (rank->state == ProcessState::exited || ranks.size() == AgentMetrics::kMostRanks) continue;
      ranks.insert(labels_of(job, {{"rank", rank->rank ? std::to_string(*rank->rank) : ""},
                                   {"job_pod", rank->pod.value_or("")}}));
    }
  }
  out.gauge("rank_info", "1 for each live rank.");
  for (const Labels& labels : ranks) out.sample(labels, 1);
}

void write_aliases(Exposition& out, const Jobs& jobs) {
  out.gauge("job_alias_info", "1 for each other name that --job takes for the job.");
  for (const JobView& job : jobs) {
    std::set<std::string> aliases;
    for (const std::string& id : job.status->ids) {
      if (aliases.size() < AgentMetrics::kMostAliases) aliases.insert(report::label_value(id));
    }
    aliases.erase(job.id);
    for (const std::string& alias : aliases) out.sample(labels_of(job, {{"alias", alias}}), 1);
  }
}

std::vector<std::pair<std::string, Nanos>> idlest_communicators(const JobView& job) {
  std::map<std::string, Nanos> by_id;
  for (const Process* rank : job.ranks) {
    if (rank->state == ProcessState::exited) continue;
    for (const Communicator& one : rank->communicators) {
      if (!one.idle_ns || one.state == CommunicatorState::destroyed) continue;
      Nanos& idle = by_id.try_emplace(one.id.value_or("unknown"), *one.idle_ns).first->second;
      idle = std::min(idle, *one.idle_ns);
    }
  }
  for (const GroupStatus& group : job.status->groups) {
    if (group.communicator || !group.name || job.live == 0) continue;
    for (const MemberStatus& member : group.members) {
      const auto& idle = member.progress.idle_ns;
      if (!idle) continue;
      Nanos& least = by_id.try_emplace(group.backend + ":" + *group.name, *idle).first->second;
      least = std::min(least, *idle);
    }
  }
  std::vector<std::pair<std::string, Nanos>> idlest(by_id.begin(), by_id.end());
  std::ranges::sort(idlest, std::greater(),
                    [](const auto& one) { return std::tie(one.second, one.first); });
  idlest.resize(std::min(idlest.size(), AgentMetrics::kMostCommunicators));
  return idlest;
}

void write_progress(Exposition& out, const Jobs& jobs) {
  out.gauge("communicator_idle_seconds", "Since the communicator last advanced on this host.");
  for (const JobView& job : jobs) {
    for (const auto& [id, idle] : idlest_communicators(job)) {
      out.sample(labels_of(job, {{"communicator", id}}), seconds_of(idle));
    }
  }
}

// Only of jobs that run: the last steps of one that has stalled say nothing of now.
void write_steps(Exposition& out, const Document& document, const Jobs& jobs) {
  const auto for_each_job = [&](std::string_view name, std::string_view help, auto write) {
    out.gauge(name, help);
    for (const JobView& job : jobs) {
      const auto& steps = job.status->steps;
      if (steps && steps->p50_ns && job.status->state == JobState::running) write(job, *steps);
    }
  };
  for_each_job("job_step_seconds", "The mean time of the job's latest steps on this host.",
               [&](const JobView& job, const JobSteps& /*steps*/) {
                 const auto time = report::recent_step_time(document, *job.status);
                 if (!time) return;
                 out.sample(labels_of(job, {{"per", time->by_optimizer ? "update" : "repeat"}}),
                            seconds_of(time->mean));
               });
  for_each_job("job_step_phase_ratio", "The share of a step that the job's ranks spend in a phase.",
               [&](const JobView& job, const JobSteps& steps) {
                 for (const Phase phase : kPhases) {
                   if (!steps.split) break;
                   out.sample(labels_of(job, {{"phase", std::string(to_string(phase))}}),
                              (*steps.split)[phase]);
                 }
               });
  for_each_job("straggler_cost_ratio", "The share of the job's time that a late rank costs it.",
               [&](const JobView& job, const JobSteps& steps) {
                 std::set<int> written;
                 for (const Straggler& straggler : steps.stragglers) {
                   const auto rank = job.status->ranks[straggler.rank_index].rank;
                   if (rank && written.insert(*rank).second)
                     out.sample(labels_of(job, {{"rank", std::to_string(*rank)}}), straggler.cost);
                 }
               });
}

void write_findings(Exposition& out, const Document& document, const Jobs& jobs) {
  std::map<const Finding*, const JobView*> job_of;
  for (const JobView& job : jobs) {
    for (const Finding* finding : job.findings) job_of[finding] = &job;
  }
  std::map<Labels, int> counts;
  for (const Finding& finding : document.findings) {
    if (counts.size() == report::HostCounters::kMostSeries) break;
    const JobView* job = job_of[&finding];
    const JobView only_named{.id = finding.job.value_or("")};
    ++counts[labels_of(job != nullptr ? *job : only_named,
                       {{"kind", std::string(to_string(finding.kind))},
                        {"severity", std::string(to_string(finding.severity))}})];
  }
  out.gauge("findings", "Findings from this host's view alone.");
  for (const auto& [labels, count] : counts) out.sample(labels, count);
}

void write_sight(Exposition& out, const Snapshot& host) {
  std::map<std::string, double> sampled;
  double overhead = 0;
  int unreadable = 0;
  for (const Process& process : host.processes) {
    if (process.state == ProcessState::exited) continue;
    overhead = std::max(overhead, process.overhead.value_or(0));
    if (process.unreadable) ++unreadable;
    for (const CallStats& call : process.calls) {
      double& least = sampled.try_emplace(call.function, 1.0).first->second;
      least = std::min(least, call.sampled);
    }
  }
  out.gauge("call_sampled_ratio",
            "Share of the time for which latency was probed, in the least probed process.");
  for (const auto& [function, share] : sampled) out.sample({{"function", function}}, share);
  out.gauge("probe_overhead_ratio",
            "Estimated share of its time that the most probed process spends in probes.");
  out.sample({}, overhead);
  out.gauge("unreadable_processes", "Processes that the agent cannot look inside.");
  out.sample({}, unreadable);
  std::map<std::string, bool> features;
  for (const Coverage& one : host.coverage)
    features.try_emplace(one.feature, true).first->second &= one.available;
  out.gauge("feature_available", "1 if the agent can use this sense or hook.");
  for (const auto& [feature, available] : features) out.sample({{"feature", feature}}, available);
  out.gauge("agent_info", "The agent's version, and its host's name in reports.");
  out.sample({{"version", GPUTRACE_VERSION}, {"node_name", host.name}}, 1);
}

// The driver logs no reset, but a process that began after the fault and runs shows that one came.
void write_recoveries(Exposition& out, const Snapshot& host,
                      const std::map<std::string, Nanos>& newest_working_start) {
  std::set<Labels> needs;
  for (const KernelEvent& event : host.kernel_events) {
    if (!event.recovery || event.recovery == "restart_job" || event.resolved) continue;
    const auto worked = newest_working_start.find(event.pci.value_or(""));
    const auto time = std::max(event.time_ns, event.last_time_ns);
    if (worked != newest_working_start.end() && worked->second > time) continue;
    needs.insert({{"pci", event.pci.value_or("")}, {"recovery", *event.recovery}});
  }
  out.gauge("gpu_needs_recovery", "1 for a GPU that needs a reset, a reboot or service.");
  for (const Labels& labels : needs) out.sample(labels, 1);
}

void write_footprint(Exposition& out) {
  out.counter("agent_cpu_seconds_total", "CPU time that the agent has used.");
  out.sample({}, seconds_of(read_clock(CLOCK_PROCESS_CPUTIME_ID)));
  const std::string statm = read_file("/proc/self/statm").value_or("");
  const auto pages = split(statm, ' ');
  if (pages.size() < 2) return;
  out.gauge("agent_resident_memory_bytes", "The agent's resident memory.");
  out.sample({}, parse_number<long>(pages[1]).value_or(0) * ::sysconf(_SC_PAGESIZE));
}

}  // namespace

AgentMetrics::AgentMetrics() {
  for (std::size_t i = 0; i < enum_names(IncidentKind{}).size(); ++i)
    incidents_[static_cast<IncidentKind>(i)] = 0;
}

void AgentMetrics::update(Document document, std::uint64_t write_errors) {
  auto shared = std::make_shared<const Document>(std::move(document));
  const std::scoped_lock lock(mutex_);
  counters_.add(shared->hosts.front());
  for (const JobStatus& job : shared->jobs) {
    for (const RankStatus& rank : job.ranks) {
      if (rank.state != RankState::running) continue;
      const Process& process = shared->hosts.front().processes[rank.process_index];
      for (const Device& device : process.devices) {
        if (!device.pci || newest_working_start_.size() > report::HostCounters::kMostSeries)
          continue;
        Nanos& start = newest_working_start_[*device.pci];
        start = std::max(start, process.start_time_ns.value_or(0));
      }
    }
  }
  document_.swap(shared);
  write_errors_ = write_errors;
  updated_ = monotonic_now();
}

void AgentMetrics::count_incident(IncidentKind kind) {
  const std::scoped_lock lock(mutex_);
  ++incidents_[kind];
}

void AgentMetrics::count_loss(const std::string& cause, std::uint64_t count) {
  const std::scoped_lock lock(mutex_);
  counters_.count_loss(cause, count);
}

std::optional<Nanos> AgentMetrics::age() const {
  const std::scoped_lock lock(mutex_);
  return updated_ ? std::optional(monotonic_now() - *updated_) : std::nullopt;
}

void AgentMetrics::write_agent(Exposition& out) const {
  out.counter("incidents_total", "Incidents opened.");
  for (const auto& [kind, count] : incidents_)
    out.sample({{"kind", std::string(to_string(kind))}}, count);
  out.counter("incident_write_errors_total", "Failed attempts to write an incident.");
  out.sample({}, write_errors_);
  out.gauge("agent_view_age_seconds", "Since the agent last finished a look at the host.");
  if (updated_) out.sample({}, seconds_of(monotonic_now() - *updated_));
  write_footprint(out);
}

std::string AgentMetrics::render() const {
  Exposition out;
  std::unique_lock lock(mutex_);
  counters_.write(out);
  write_agent(out);
  const std::shared_ptr<const Document> shared = document_;
  if (shared) write_recoveries(out, shared->hosts.front(), newest_working_start_);
  lock.unlock();
  if (!shared) return out.text();

  const Document& document = *shared;
  Jobs jobs = job_views(document);
  order_by(jobs, [](const JobView& job) {
    return std::tuple(!job.is_held_up(), !job.has_error(), -job.live);
  });
  out.gauge("jobs_left_out",
            "Jobs past the most that get series of their own; stalled ones come first.");
  out.sample({}, jobs.size() - std::min(jobs.size(), kMostJobs));
  jobs.resize(std::min(jobs.size(), kMostJobs));
  write_jobs(out, document.hosts.front(), jobs);
  write_ranks(out, jobs);
  write_progress(out, jobs);
  write_steps(out, document, jobs);
  write_aliases(out, jobs);
  write_findings(out, document, jobs);
  report::write_rdma(out, document.hosts.front());
  write_sight(out, document.hosts.front());
  return out.text();
}

}  // namespace gputrace::fleet
