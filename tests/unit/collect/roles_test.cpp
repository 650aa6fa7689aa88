#include "collect/roles.h"

#include <gtest/gtest.h>

namespace gputrace::collect {
namespace {

RoleEvidence gpu_process(int parent, bool forked, std::set<std::string> communicators = {}) {
  return {.parent_pid = parent,
          .forked = forked,
          .maps_gpu_library = true,
          .communicators = std::move(communicators)};
}

Process rank_claiming(std::optional<int> claimed,
                      const std::vector<std::pair<int, int>>& ranks_and_sizes) {
  Process process{.rank = claimed, .job = "7"};
  for (const auto& [rank, size] : ranks_and_sizes) {
    process.communicators.push_back({.rank = rank, .size = size});
  }
  return process;
}

}  // namespace

TEST(Roles, AForkWithItsParentsCommunicatorsIsAWorker) {
  const auto roles = assign_roles({{1, gpu_process(0, false)},
                                   {2, gpu_process(1, false, {"0xa"})},
                                   {3, gpu_process(2, true, {"0xa"})}});
  EXPECT_EQ(roles.at(1).role, Role::other);
  EXPECT_EQ(roles.at(2).role, Role::rank);
  EXPECT_EQ(roles.at(3).role, Role::worker);
  EXPECT_EQ(roles.at(3).works_for, 2);
}

TEST(Roles, AForkWithCommunicatorsOfItsOwnIsARank) {
  const auto roles = assign_roles({{1, gpu_process(0, false)}, {2, gpu_process(1, true, {"0xa"})}});
  EXPECT_EQ(roles.at(1).role, Role::other);
  EXPECT_EQ(roles.at(2).role, Role::rank);
}

TEST(Roles, AnOrphanIsAWorkerWhetherOrNotItsCommunicatorsCanBeRead) {
  for (RoleEvidence orphan : {gpu_process(1, true, {"0xa"}), gpu_process(1, true)}) {
    orphan.orphaned = true;
    EXPECT_EQ(assign_roles({{3, orphan}}).at(3).role, Role::worker);
    orphan.seen_calling = true;
    EXPECT_EQ(assign_roles({{3, orphan}}).at(3).role, Role::rank);
  }
}

TEST(Roles, ALauncherThatOpenedAGpuIsNoRank) {
  RoleEvidence launcher = gpu_process(0, false);
  launcher.has_driver_threads = true;
  const auto roles = assign_roles(
      {{1, launcher}, {2, gpu_process(1, false, {"0xa"})}, {3, gpu_process(1, false)}});
  EXPECT_EQ(roles.at(1).role, Role::other);
  EXPECT_EQ(roles.at(3).role, Role::rank);
}

TEST(Roles, ReusedPidsCannotMakeALoop) {
  EXPECT_EQ(assign_roles({{1, gpu_process(2, true)}, {2, gpu_process(1, true)}}).size(), 2);
}

TEST(Ranks, TheLaunchersWinsThenTheLargestCommunicatorsThenTheEarliest) {
  std::vector processes{rank_claiming(5, {{0, 2}}), rank_claiming({}, {{1, 2}, {3, 8}, {6, 8}})};
  settle_ranks(processes);
  EXPECT_EQ(processes[0].rank, 5);
  EXPECT_EQ(processes[1].rank, 3);
}

TEST(Ranks, OneThatSeveralInheritedGivesWayToTheCommunicator) {
  std::vector processes{rank_claiming(0, {{0, 2}}), rank_claiming(0, {{1, 2}})};
  settle_ranks(processes);
  EXPECT_EQ(processes[1].rank, 1);
}

}  // namespace gputrace::collect
