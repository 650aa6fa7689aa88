#include "diagnose/action.h"

#include <algorithm>
#include <set>

#include "diagnose/hardware/advice.h"
#include "diagnose/rdma/rdma.h"
#include "model/codes.h"

namespace gputrace::diagnose {
namespace {

// A job that has stood for less may be in a pause that we cannot see the reason for.
constexpr Nanos kOutlastsAPause = analysis::kLongestComputation;

Action look(std::string reason) {
  return {ActionKind::look, {}, std::move(reason)};
}

Action fix_job(std::string reason) {
  return {ActionKind::fix_job, {}, std::move(reason)};
}

Action requeue(std::string reason) {
  return {ActionKind::requeue, {}, std::move(reason)};
}

const Rank* first_culprit(const Job& job, const Finding& lead) {
  const CulpritSet culprits(lead);
  const auto found =
      std::ranges::find_if(job.ranks, [&](const Rank& rank) { return culprits.contains(rank); });
  return found == job.ranks.end() ? nullptr : &*found;
}

bool happened_during(const KernelEvent& event, const Process& process) {
  return event.time_ns && event.last_time_ns.value_or(*event.time_ns) >= process.start_time_ns;
}

// The job's hosts that the finding names and that logged a fault of their own hardware.
std::vector<std::string> broken_hosts(const Job& job, const Finding& lead) {
  std::set<std::optional<std::string>> named;
  for (const Culprit& culprit : lead.culprits) named.insert(culprit.host);
  std::vector<std::string> hosts;
  for (const Rank& rank : job.ranks) {
    if (named.erase(rank.host->name) == 0) continue;
    const bool broken =
        std::ranges::any_of(rank.host->kernel_events, [&](const KernelEvent& event) {
          // Ranks that we did not see may explain a stall, but not a device that has gone.
          return event.severity == Severity::error && finding_kind_of(event) == lead.kind &&
                 happened_during(event, *rank.process) && !is_application_error(event) &&
                 !is_follow_on(event) && (job.saw_every_rank() || is_device_lost(event));
        });
    if (broken) hosts.push_back(rank.host->name);
  }
  return hosts;
}

Action on_hardware(const Job& job, const std::vector<Job>& jobs, const Finding& lead) {
  if (auto hosts = broken_hosts(job, lead); !hosts.empty()) {
    return {ActionKind::drain, std::move(hosts), "A fault of its hardware stopped the job."};
  }
  if (auto hosts = hosts_with_dead_port(job, lead); !hosts.empty()) {
    if (count_hosts_that_lost_a_port(jobs) > 1)
      return look("Ports are down on several hosts, so a switch may be at fault.");
    return {ActionKind::drain, std::move(hosts), "A port that the job needs is down."};
  }
  const Rank* rank = first_culprit(job, lead);
  const bool is_a_bug = lead.kind == FindingKind::gpu_error && rank != nullptr &&
                        std::ranges::any_of(rank->process->failed_calls, [](const PastCall& call) {
                          return is_kernel_bug(call.error.value_or(""));
                        });
  return is_a_bug ? fix_job("One of its own kernels failed.")
                  : look("The fault may be the job's own, or may not be what stopped it.");
}

Action on_death(const Rank& rank, const Process& dead) {
  const bool out_of_memory = std::ranges::any_of(rank.host->kernel_events, [&](const auto& event) {
    return event.kind == EventKind::oom_kill && event.pid == dead.pid &&
           happened_during(event, dead);
  });
  if (out_of_memory) return fix_job("It ran out of memory.");
  if (dead.remains && dead.remains->error && dead.remains->error->kind == ErrorKind::exception) {
    return fix_job("One of its processes raised an error of its own.");
  }
  const auto ending = ending_of(dead);
  if (ending == Ending::unknown) return look("A process is gone, and we did not see why.");
  if (ending != Ending::cancelled && dead.exit.value_or(Exit{}).signal != "SIGKILL") {
    return fix_job("One of its processes failed or left early by itself.");
  }
  return requeue("One of its processes was killed from outside.");
}

Action on_absence(const Job& job, const Rank& rank) {
  const Process* worker = rank.activity.worker;
  if (worker != nullptr && worker->state == ProcessState::exited) return on_death(rank, *worker);
  const Thread* thread = worker != nullptr ? main_thread(*worker) : rank.thread;
  if (thread == nullptr) return look("We could not see what holds the rank up.");
  const bool outside = shows(*thread, Reason::file) || shows(*thread, Reason::child) ||
                       std::ranges::any_of(thread->awaited, [](const Awaited& awaited) {
                         return awaited.kind != AwaitedKind::thread &&
                                awaited.kind != AwaitedKind::mutex &&
                                awaited.kind != AwaitedKind::input;
                       });
  const bool on_network = analysis::awaits(*thread, AwaitedKind::socket) && !rank.waits_on_cpu;
  if (on_network && job.saw_every_rank() && job.stalled_ns >= kOutlastsAPause) {
    return requeue("A connection has gone silent, and a new one is likely to work.");
  }
  return outside ? look("It waits for something outside the job, which a restart may meet again.")
                 : fix_job("It is held up in its own code.");
}

}  // namespace

Action action_for(const Job& job, const std::vector<Job>& jobs, const Finding* lead) {
  if (lead == nullptr) {
    if (job.state == JobState::slow) return {ActionKind::wait, {}, "A rank is still at work."};
    if (job.state != JobState::unknown) return {};
    return {ActionKind::wait, {}, "Too little was seen to call it stalled."};
  }
  const bool names_nobody = lead->culprits.empty() || lead->kind == FindingKind::no_progress;
  if (names_nobody && !job.saw_every_rank() && job.state == JobState::stalled &&
      job.stalled_ns < kOutlastsAPause) {
    return {ActionKind::wait, {}, "Ranks that we did not see may be at work."};
  }
  if (lead->confidence == Confidence::possible) return look("The evidence is weak.");
  const Rank* rank = first_culprit(job, *lead);
  switch (lead->kind) {
    case FindingKind::collective_mismatch:
    case FindingKind::order_deadlock:
    case FindingKind::hidden_sync:
    case FindingKind::rank_in_teardown:
    case FindingKind::stuck_at_exit:
      return fix_job("The cause is in its code, and a restart would meet it again.");
    case FindingKind::gpu_error:
    case FindingKind::pcie_error:
    case FindingKind::nic_error:
    case FindingKind::host_memory:
    case FindingKind::lockup:
    case FindingKind::kernel_bug:
      return on_hardware(job, jobs, *lead);
    case FindingKind::rank_dead:
      if (rank != nullptr) return on_death(*rank, *rank->process);
      break;
    case FindingKind::rank_absent:
    case FindingKind::loader_stalled:
    case FindingKind::no_progress:
    case FindingKind::init_incomplete:
      if (rank != nullptr && rank->on_host()) return on_absence(job, *rank);
      break;
    default:
      break;
  }
  return look("The evidence does not say whether a restart would help.");
}

}  // namespace gputrace::diagnose
