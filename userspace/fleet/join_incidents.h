#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/document.h"

namespace gputrace::fleet {

struct JoinedIncidents {
  std::vector<Snapshot> hosts;
  std::vector<std::string> notes;  // which event was chosen, and what else there was
};

// Agents save at different moments and about different events, and counters from two events must
// never be compared. This finds the latest stall or crash, and gives each host's view of that one.
// Unreachable hosts pass through.
JoinedIncidents join_incidents(std::vector<Snapshot> incidents);

}  // namespace gputrace::fleet
