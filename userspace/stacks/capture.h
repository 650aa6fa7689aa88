#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "stacks/thread_list.h"
#include "stacks/unwinder.h"

namespace gputrace::stacks {

struct CapturedThread {
  ThreadInfo info;
  RawStack stack;
  // The thread had this stack at some moment between these two.
  Nanos not_before = 0;
  Nanos not_after = 0;
  // False if the thread may have moved while we read, so that the frames prove nothing.
  bool consistent = false;
};

struct Capture {
  std::map<int, CapturedThread> threads;  // by tid
  std::optional<std::string> sampling_problem;
};

// Takes every thread's stack without stopping any. A thread that has not run since `previous` keeps
// the stack that it had there.
Capture capture_stacks(ThreadLister& lister, int pid, const target::AddressSpace& space,
                       const Capture& previous);

}  // namespace gputrace::stacks
