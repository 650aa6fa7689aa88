#include "collect/schedule.h"

#include <algorithm>

namespace gputrace::collect {

Schedule::Schedule(const Options& options)
    : always_on_(options.pace == Pace::agent),
      stuck_after_(options.stuck_after),
      tick_(always_on_ ? std::clamp(stuck_after_ / 4, 100 * kMillisecond, kSecond)
                       : 50 * kMillisecond) {}

Nanos Schedule::tick(Nanos listing_took) const {
  return std::clamp(50 * listing_took, tick_, kSecond);
}

bool Schedule::counters_due(const WatchedProcess& process, Nanos now) const {
  const Nanos period = always_on_ ? tick_ : 250 * kMillisecond;
  return now - process.read_at() >= period - tick_ / 2;
}

bool Schedule::stacks_due(const WatchedProcess& process, Nanos last_activity, Nanos now) const {
  const Nanos sampled_at = process.sampled_at();
  const auto call_due = process.calls().next_due();
  if (sampled_at == 0 || (call_due && *call_due <= now && *call_due > sampled_at)) return true;
  if (now - sampled_at < std::min(4 * process.last_sample().took, stuck_after_)) return false;
  if (!always_on_) return now - sampled_at >= std::clamp(stuck_after_ / 4, 2 * tick_, kSecond);
  // Half way to the threshold, so that the sample at the threshold has one to be compared with.
  for (const Nanos moment : {last_activity + stuck_after_ / 2, last_activity + stuck_after_}) {
    if (sampled_at < moment) return now >= moment;
  }
  return now - sampled_at >= stuck_after_ - tick_ / 2;
}

// While memory shows that a job advances, the agent needs a window only for its histograms.
bool Schedule::window_due(const WatchedProcess& process, Nanos now) const {
  return !always_on_ || now - process.last_activity() >= stuck_after_ * 3 / 5 ||
         now - process.probes().window_opened_at() >= kMinute;
}

}  // namespace gputrace::collect
