#pragma once

#include <string>

#include "base/result.h"
#include "model/document.h"

// Snapshots of a host that need no job.
namespace gputrace::kernel {

// This host's devices and kernel log, and with `try_hooks` whether each fault hook attaches.
Snapshot look_at_host(bool try_hooks);

// The devices in a copy of a host's /sys and /proc.
Result<Snapshot> look_at_saved_tree(const std::string& root);

}  // namespace gputrace::kernel
