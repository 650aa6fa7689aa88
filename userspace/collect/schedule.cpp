#include "collect/schedule.h"

#include <algorithm>

namespace gputrace::collect {
namespace {

// Windows share the budget with the probes that stand and with the samples of stacks.
constexpr Nanos kLiveWindowPeriod = 6 * kSecond;

}  // namespace

Schedule::Schedule(const Options& options)
    : pace_(options.pace),
      always_on_(options.pace == Pace::agent),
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

// Every rank waits for one that is in a window. So windows open at whole multiples of their period
// on the wall clock: then a job pays for them once, and not once for each of its ranks and hosts.
Nanos Schedule::next_window(ClosedWindow last, Nanos last_activity, Nanos to_wall) const {
  const auto on_the = [&](Nanos period, Nanos earliest) {
    return earliest + period - 1 - (earliest + to_wall - 1) % period;
  };
  if (pace_ == Pace::quick) return last.allowed;
  const Nanos for_histograms = on_the(always_on_ ? kMinute : kLiveWindowPeriod, last.allowed);
  // Sooner, if nothing else shows that the job advances.
  const Nanos longest_silence = std::max(stuck_after_ * 3 / 5, tick_);
  const bool seen_only_in_windows = last_activity < last.allowed;
  const Nanos for_progress =
      seen_only_in_windows
          ? on_the(longest_silence, std::max(last.allowed, last.opened_at + stuck_after_ / 2))
          : last_activity + longest_silence;
  return std::min(for_histograms, for_progress);
}

}  // namespace gputrace::collect
