#pragma once

#include <vector>

#include "model/document.h"

namespace gputrace::diagnose {

// Adds a `straggler` warning for a rank that launches its collectives well after its peers, time
// after time. It says nothing of a communicator on which some rank is stuck.
void add_straggler_findings(const std::vector<Snapshot>& hosts, std::vector<Finding>& findings);

}  // namespace gputrace::diagnose
