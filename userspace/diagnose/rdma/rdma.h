#pragma once

#include <string>
#include <vector>

#include "diagnose/rules/rules.h"

// InfiniBand and RoCE.
namespace gputrace::diagnose {

// A port that is down, or a queue pair that has stopped, under work that the job waits for.
Findings rdma_fault(const Case& c);
// The same, where only one end was seen, or no work is known to wait for it.
Findings rdma_suspicion(const Case& c);
// What the job's ports show, for a finding that leaves the network in question.
void add_rdma_notes(const Case& c, Finding& lead);

// The hosts that the finding names for a port that stays down.
std::vector<std::string> hosts_with_dead_port(const Job& job, const Finding& lead);

// Of all jobs' hosts, those with a port that is down although it is in use, or only just went down.
// Several point to a switch.
std::size_t count_hosts_that_lost_a_port(const std::vector<Job>& jobs);

// Doctor's checks.
Findings check_rdma_settings(const Snapshot& host);

}  // namespace gputrace::diagnose
