#pragma once

#include <vector>

#include "diagnose/job.h"
#include "diagnose/waits.h"

// One rule a file. diagnose.cpp runs them in the order in which their findings should be read, and
// a rule sees the findings of those before it.
namespace gputrace::diagnose {

// One job, and what has been found in it so far.
struct Case {
  const Job& job;
  Waits waits;
  std::vector<Finding> findings;

  bool has(std::string_view kind) const;
  bool has_error() const;
  bool blames(const Rank& rank) const;
};

void add_gpu_error(Case& c);
void add_collective_mismatch(Case& c);
void add_rank_dead(Case& c);
void add_rank_stopped(Case& c);
void add_hidden_sync(Case& c);
void add_order_deadlock(Case& c);
void add_gpu_stalled(Case& c);
void add_transfer_stalled(Case& c);
void add_rank_in_teardown(Case& c);
void add_init_incomplete(Case& c);
void add_rank_absent(Case& c);
void add_rank_vanished(Case& c);
void add_rank_slow(Case& c);
void add_loader_stalled(Case& c);
void add_unexplained_stall(Case& c);
void add_stuck_call(Case& c);
void add_stale_reports(Case& c);

// Across jobs. The first gives a finding to each job that is caught in the deadlock.
void add_order_deadlock_between(std::vector<Case>& cases);
void add_shared_gpu(const std::vector<Job>& jobs, std::vector<Finding>& findings);

}  // namespace gputrace::diagnose
