#include "collect/schedule.h"

#include <gtest/gtest.h>

#include <random>

namespace gputrace::collect {
namespace {

constexpr Nanos kNoon = 500'000 * kHour;

// Of a host that booted at `booted`, with every time in milliseconds after noon on the wall clock.
Nanos next_window(Pace pace, Schedule::ClosedWindow last, Nanos last_activity,
                  Nanos booted = -1'234'567) {
  const auto own = [&](Nanos time) { return (time - booted) * kMillisecond; };
  const Schedule schedule({.pace = pace});
  const Nanos to_wall = kNoon + booted * kMillisecond;
  return schedule.next_window({own(last.opened_at), own(last.allowed)}, own(last_activity),
                              to_wall) /
             kMillisecond +
         booted;
}

TEST(Schedule, HostsOpenTheirWindowsAtTheSameMoment) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  const auto between = [&](Nanos low, Nanos high) {
    return std::uniform_int_distribution<Nanos>(low, high)(random);
  };
  for (int host = 0; host < 100; ++host) {
    const Nanos booted = between(-1'000'000'000, -1);
    const Nanos closed = between(1, 4'000);
    const Schedule::ClosedWindow last{0, closed + between(500, 2'000)};
    EXPECT_EQ(next_window(Pace::live, last, closed, booted), 6'000);
    EXPECT_EQ(next_window(Pace::agent, last, closed, booted), 6'000);
    EXPECT_EQ(next_window(Pace::agent, last, between(55'000, 59'999), booted), 60'000);
  }
}

TEST(Schedule, NoWindowOpensBeforeTheBudgetAllows) {
  for (const Pace pace : {Pace::live, Pace::agent}) {
    EXPECT_EQ(next_window(pace, {0, 6'000}, 0), 6'000);
    EXPECT_EQ(next_window(pace, {0, 6'001}, 0), 12'000);
    EXPECT_EQ(next_window(pace, {0, 60'001}, 59'000), 66'000);
  }
}

TEST(Schedule, TheAgentLooksAtAJobThatStopsBeforeItIsStuck) {
  EXPECT_EQ(next_window(Pace::agent, {0, 2'000}, 20'500), 26'500);
}

TEST(Schedule, TheAgentGivesMemoryTimeToShowProgressAfterAnAttach) {
  EXPECT_EQ(next_window(Pace::agent, {4'000, 5'000}, 4'100), 12'000);
}

TEST(Schedule, AShortThresholdBringsWindowsCloserOnlyWhileNothingElseMoves) {
  const Schedule schedule({.pace = Pace::live, .stuck_after = 5 * kSecond});
  EXPECT_EQ(schedule.next_window({0, kSecond}, kMillisecond, kNoon), 3 * kSecond);
  EXPECT_EQ(schedule.next_window({0, kSecond}, 4 * kSecond, kNoon), 6 * kSecond);
}

TEST(Schedule, ASnapshotIsTooShortToWaitForTheClock) {
  EXPECT_EQ(next_window(Pace::quick, {0, 1'234}, 0), 1'234);
}

}  // namespace
}  // namespace gputrace::collect
