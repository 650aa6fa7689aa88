#pragma once

#include <string>
#include <vector>

#include "diagnose/job.h"
#include "diagnose/reason.h"

namespace gputrace::diagnose {

// What a rank does in place of launching: the "why" of a verdict.
struct Activity {
  Reason reason = Reason::unknown;
  bool working = false;             // it uses the CPU or the disk, so it may yet arrive
  std::string doing;                // "waiting for its data loader at train.py:88"
  const Process* worker = nullptr;  // a dead or locked one that it waits for
  std::string worker_trouble;       // "was killed by SIGKILL"
  std::string advice;
};

// Rests on the rank's own thread and its workers. NCCL's and PyTorch's service threads spin or wake
// all the time on every rank, and say nothing.
Activity activity_of(const Rank& rank);

// What was measured, and the stacks.
std::vector<std::string> activity_evidence(const Rank& rank, const Activity& activity);

// "exited with status 1", "was killed by SIGKILL", "crashed with SIGSEGV".
std::string describe_exit(const Process& process);

}  // namespace gputrace::diagnose
