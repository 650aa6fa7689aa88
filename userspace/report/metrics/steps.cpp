#include "report/metrics/steps.h"

#include "report/digest/processes.h"

namespace gputrace::report {

namespace {

std::optional<StepTime> mean_of(const Document& document, const JobStatus& job, bool by_optimizer) {
  constexpr Nanos kFewestSteps = 8;
  Nanos time = 0;
  Nanos count = 0;
  for (const RankStatus& rank : job.ranks) {
    const Process* process = process_of(document, rank);
    if (process == nullptr || process->exit || !process->steps) continue;
    if (process->steps->by_optimizer != by_optimizer) continue;
    const std::vector<std::uint32_t>& steps = process->steps->recent_us;
    Nanos own_time = 0;
    Nanos own_count = 0;
    for (auto step = steps.rbegin();
         step != steps.rend() && (own_time < 2 * kMinute || own_count < kFewestSteps); ++step) {
      own_time += *step * kMicrosecond;
      ++own_count;
    }
    time += own_time;
    count += own_count;
  }
  return count > 0 ? std::optional(StepTime{time / count, by_optimizer}) : std::nullopt;
}

}  // namespace

std::optional<StepTime> recent_step_time(const Document& document, const JobStatus& job) {
  const auto updates = mean_of(document, job, true);
  return updates ? updates : mean_of(document, job, false);
}

}  // namespace gputrace::report
