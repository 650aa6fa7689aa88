#pragma once

#include <vector>

#include "diagnose/words.h"

// One rule a file. A rule says what it sees in a job, whatever the others see; precedence.cpp has
// the one table of which explains which.
namespace gputrace::diagnose {

// How well the findings that rank above a rule account for the job's trouble.
enum class Explained {
  no,
  where,   // they say where it stopped, but a hardware fault may still be why
  cause,   // they name a cause in the job's own code or processes
  proved,  // it follows from the order of the job's calls, whatever the hardware did meanwhile
};

struct Case {
  const Job& job;
  const std::vector<Job>& jobs;  // all of the document's
  // The ranks that others wait for, without those that a higher finding accounts for.
  Ranks suspects;
  Explained explained = Explained::no;
};

using Findings = std::vector<Finding>;

Findings gpu_error(const Case& c);
Findings collective_mismatch(const Case& c);
Findings rank_left_in_step(const Case& c);
Findings first_failure(const Case& c);
Findings rank_overtaken(const Case& c);
Findings no_failure_left(const Case& c);
Findings rank_crashed(const Case& c);
Findings rank_exited(const Case& c);
Findings rank_stopped(const Case& c);
Findings hidden_sync(const Case& c);
Findings wait_cycle(const Case& c);
Findings opposite_launch_orders(const Case& c);
Findings opposite_orders_between_jobs(const Case& c);
Findings gpu_stalled(const Case& c);
Findings transfer_stalled(const Case& c);
Findings rank_in_teardown(const Case& c);
Findings rank_never_joined(const Case& c);
Findings ranks_never_came(const Case& c);
Findings rank_absent(const Case& c);
Findings rank_vanished(const Case& c);
Findings rank_slow(const Case& c);
Findings loader_stalled(const Case& c);
Findings stuck_at_exit(const Case& c);
Findings file_server_outage(const Case& c);
Findings hardware_fault(const Case& c);
Findings no_progress(const Case& c);
Findings unexplained_stall(const Case& c);
Findings stuck_call(const Case& c);
Findings stale_reports(const Case& c);
Findings late_ranks(const Case& c);
Findings stragglers(const Case& c);
Findings slow_loader(const Case& c);

// Across jobs.
Findings shared_gpu(const std::vector<Job>& jobs);

// What a job did before it stalled must not stand in the way of why it has.
inline bool has_steps_worth_telling(const Job& job) {
  return job.steps && (job.state == JobState::running || job.state == JobState::ended);
}

}  // namespace gputrace::diagnose
