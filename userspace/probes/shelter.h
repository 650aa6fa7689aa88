#pragma once

#include <functional>

namespace gputrace::probes {

// Linux cannot take a breakpoint out on behalf of a task that has a SIGKILL pending, and leaves it
// in the job for good. That happens in a detach, and in an attach that the kill makes fail. So this
// runs `system_calls` in a helper process that shares our memory and descriptors, and waits for it.
//
// They must take no lock, and so allocate nothing: our other threads may die holding any.
void run_sheltered(std::function<void()> system_calls);

}  // namespace gputrace::probes
