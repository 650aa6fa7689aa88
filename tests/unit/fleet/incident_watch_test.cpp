#include "fleet/agent/incident_watch.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "sample_hosts.h"

namespace gputrace::fleet {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Processes = std::vector<Process>;

// Shows the watch one snapshot a second, and gives "SECOND CHANGE KIND" for each change.
std::vector<std::string> changes_over(int seconds, const std::function<Snapshot(int)>& host_at) {
  constexpr std::array kTypes{"opened", "refreshed", "cleared", "ended"};
  IncidentWatch watch(10 * kSecond);
  std::vector<std::string> changes;
  for (int second = 0; second < seconds; ++second) {
    const std::vector<Snapshot> hosts{host_at(second)};
    for (const auto& change : watch.update(hosts[0], job_statuses(hosts), second * kSecond)) {
      changes.push_back(fmt::format("{} {} {}", second, kTypes.at(static_cast<int>(change.type)),
                                    to_string(change.incident.kind)));
    }
  }
  return changes;
}

std::vector<std::string> job_changes_over(int seconds,
                                          const std::function<Processes(int)>& processes_at) {
  return changes_over(
      seconds, [&](int second) { return host_with("a", second * kSecond, processes_at(second)); });
}

TEST(IncidentWatch, AStallOpensOnceAndClearsWhenTheJobResumes) {
  EXPECT_THAT(
      job_changes_over(
          60, [](int t) { return Processes{waiting_rank(0, 2, t < 40 ? t * kSecond : 0)}; }),
      ElementsAre("10 opened stall", "20 refreshed stall", "41 cleared stall"));
}

TEST(IncidentWatch, TheCulpritsHostSavesWithoutAStuckCall) {
  EXPECT_THAT(job_changes_over(15, [](int t) { return Processes{quiet_rank(0, 2, t * kSecond)}; }),
              ElementsAre("12 opened pause"));
}

TEST(IncidentWatch, AnIdleJobThatIsAllHereIsNothing) {
  EXPECT_THAT(job_changes_over(60,
                               [](int t) {
                                 return Processes{quiet_rank(0, 2, t * kSecond),
                                                  quiet_rank(1, 2, t * kSecond)};
                               }),
              IsEmpty());
}

TEST(IncidentWatch, KillingAStalledJobDoesNotOverwriteTheEvidence) {
  EXPECT_THAT(job_changes_over(60,
                               [](int t) {
                                 const auto rank = [&](int number, int death) {
                                   const Process process = waiting_rank(number, 4, t * kSecond);
                                   return t < death ? process : killed(process, "SIGKILL");
                                 };
                                 return Processes{rank(0, 14), rank(1, 25)};
                               }),
              ElementsAre("10 opened stall", "25 ended stall"));
}

TEST(IncidentWatch, ACrashThatStallsThePeersIsOneIncident) {
  EXPECT_THAT(job_changes_over(15,
                               [](int t) {
                                 return Processes{killed(quiet_rank(0, 2, t * kSecond), "SIGSEGV"),
                                                  waiting_rank(1, 2, t * kSecond)};
                               }),
              ElementsAre("0 opened crash", "10 opened stall"));
}

TEST(IncidentWatch, ACancelledJobIsNoCrash) {
  const auto cancelled = [](int size) {
    return job_changes_over(5, [&](int t) {
      return Processes{t < 2 ? quiet_rank(0, size, 0) : killed(quiet_rank(0, size, 0), "SIGTERM")};
    });
  };
  EXPECT_THAT(cancelled(1), IsEmpty());
  EXPECT_THAT(cancelled(2), ElementsAre("2 opened exit", "2 ended exit"));
}

TEST(IncidentWatch, ACrashLoopIsLimited) {
  const auto changes = job_changes_over(100, [](int t) {
    Process process = killed(quiet_rank(0, 1, 0), "SIGSEGV");
    process.job = std::to_string(t);
    return Processes{process};
  });
  EXPECT_THAT(changes, testing::Contains(testing::EndsWith("opened crash")).Times(19));
}

TEST(IncidentWatch, OnlyNewDeviceFaultsThatCanStopAJobCount) {
  EXPECT_THAT(changes_over(10,
                           [](int t) {
                             Snapshot host = host_with("a", t * kSecond, {});
                             host.kernel_events = {
                                 {.kind = "xid", .pci = "0000:01:00.0"},
                                 {.kind = "pcie_aer",
                                  .pci = "0000:02:00.0",
                                  .severity = Severity::info,
                                  .seen_live = true},
                                 {.kind = "segfault", .seen_live = true, .pid = 5}};
                             if (t >= 3)
                               host.kernel_events.push_back(
                                   {.kind = "xid", .pci = "0000:03:00.0", .seen_live = true});
                             return host;
                           }),
              ElementsAre("3 opened fault"));
}

}  // namespace
}  // namespace gputrace::fleet
