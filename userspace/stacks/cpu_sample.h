#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "stacks/unwinder.h"

namespace gputrace::stacks {

struct CpuSample {
  Registers registers;
  std::vector<std::byte> stack;  // from the stack pointer up
};

// A running thread's registers are in its CPU, so each gets one timer interrupt, in which the
// kernel copies them and the top of its stack. A thread that does not run within `patience` is left
// out.
Result<std::map<int, CpuSample>> sample_running_threads(std::span<const int> tids, Nanos patience);

}  // namespace gputrace::stacks
