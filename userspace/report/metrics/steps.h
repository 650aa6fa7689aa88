#pragma once

#include <optional>

#include "model/document.h"

namespace gputrace::report {

struct StepTime {
  Nanos mean = 0;
  bool by_optimizer = false;
};

// The mean of the steps of the job's last two minutes, or of its last eight if they took longer.
// Unlike the median, it rises with stalls in some of them. Null without a rhythm.
std::optional<StepTime> recent_step_time(const Document& document, const JobStatus& job);

}  // namespace gputrace::report
