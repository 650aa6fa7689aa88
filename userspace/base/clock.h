#pragma once

#include <cstdint>
#include <ctime>

namespace gputrace {

// Every duration and point in time is a count of nanoseconds, as in BPF and in the document.
using Nanos = std::int64_t;

inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kMinute = 60 * kSecond;
inline constexpr Nanos kHour = 60 * kMinute;

inline Nanos read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// The clock of bpf_ktime_get_ns. Collection uses it throughout.
inline Nanos monotonic_now() {
  return read_clock(CLOCK_MONOTONIC);
}

// Since the Unix epoch. Every `time_ns` of the document is on this clock.
inline Nanos wall_now() {
  return read_clock(CLOCK_REALTIME);
}

inline Nanos monotonic_to_wall(Nanos monotonic) {
  return monotonic + (wall_now() - monotonic_now());
}

}  // namespace gputrace
