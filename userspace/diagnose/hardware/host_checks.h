#pragma once

#include <vector>

#include "model/document.h"

// Verdicts that need no job.
namespace gputrace::diagnose {

// `gputrace klog`: a finding for each device and kind of fault, the root causes first.
std::vector<Finding> explain_kernel_log(const Snapshot& host);

// `gputrace doctor`.
std::vector<Finding> examine_host(const Snapshot& host);

}  // namespace gputrace::diagnose
