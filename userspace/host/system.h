#pragma once

#include <string>

#include "base/clock.h"

namespace gputrace::host {

std::string host_name();
std::string kernel_release();

// Converts a time since boot, such as a process's start.
Nanos boot_to_wall(Nanos since_boot);

// Whether a freezer of cgroup v1 or v2 holds the process.
bool is_frozen(int pid);

}  // namespace gputrace::host
