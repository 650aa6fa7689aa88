#pragma once

#include <vector>

#include "model/document.h"

namespace gputrace::diagnose {

struct Stall;

// Ties kernel faults and risky host settings to the stalls. Call it after the other rules: a cause
// goes in front of `findings`, and warnings go behind them.
void add_hardware_findings(const std::vector<Snapshot>& hosts, const std::vector<Stall>& stalls,
                           std::vector<Finding>& findings);

}  // namespace gputrace::diagnose
