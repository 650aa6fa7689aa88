#pragma once

#include <optional>
#include <vector>

#include "diagnose/hardware/site.h"

namespace gputrace::diagnose {

struct FaultVerdict {
  std::optional<Finding> cause;
  std::vector<std::string> cleared;  // faults that are not the cause, and why not
};

// Looks for the kernel fault behind a stall.
FaultVerdict judge_faults(const Stall& stall, const std::vector<Site>& sites);

// A fault on the devices of ranks that are not stalled: an error if one of them then failed.
std::optional<Finding> judge_faults_without_stall(const Snapshot& host, const Tenants& tenants);

}  // namespace gputrace::diagnose
