#include "unit/diagnose/verdict.h"

namespace gputrace::testing {
namespace {

// A ring of hosts in which every rank has launched #38 and waits. Each sends on its queue pair 100
// to the next one's 101: like hosts give out the same numbers.
class RdmaRing : public ::testing::Test {
 protected:
  static constexpr int kHosts = 4;

  explicit RdmaRing(const std::set<int>& absent = {}) {
    job.hang_without(absent);
    for (int rank = 0; rank < kHosts; ++rank) {
      const RdmaPort used{.device = "mlx5_0",
                          .state = PortState::active,
                          .state_ns = 5 * kSecond,
                          .connected_queue_pairs = 2};
      job.host_of(rank).rdma = {.ports = {used, {.device = "mlx5_1", .state = PortState::active}}};
      job.process(rank).queue_pairs = {kNow,
                                       {{"mlx5_0", 1, 100, 101, false, 500, 30, 5 * kSecond},
                                        {"mlx5_0", 1, 101, 100, false, 30, 500, 5 * kSecond}}};
      if (absent.contains(rank)) continue;
      job.comm(rank).rdma_connections = {{"send", (rank + 1) % kHosts, "mlx5_0", 100},
                                         {"recv", (rank + kHosts - 1) % kHosts, "mlx5_0", 101}};
    }
  }

  RdmaPort& port(int rank, int index = 0) { return job.host_of(rank).rdma->ports[index]; }
  QueuePair& sender(int rank) { return job.process(rank).queue_pairs->pairs[0]; }
  void lose_packets(int rank) { sender(rank).send_psn += 16; }
  void grow(int rank, RdmaTrouble kind) { port(rank).counters.push_back({"n", kind, 9, 3, kNow}); }
  void forget_nccl() {
    for (int rank = 0; rank < kHosts; ++rank) job.comm(rank).rdma_connections.clear();
  }
  void see_only(int rank) { job.hosts = {job.host_of(rank)}; }
  Action action() const { return job.diagnose().jobs.at(0).action; }

  JobBuilder job{kHosts, 1};
};

TEST_F(RdmaRing, IdlePairsAndAnUnusedPortThatIsDownBlameNobody) {
  port(1, 1).state = PortState::down;
  grow(2, RdmaTrouble::timeout);
  EXPECT_THAT(verdict(job, "unexplained_stall", {}).evidence, Contains(HasSubstr("n by 3")));
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, PacketsThatNeverArriveNameBothEndsAndDrainNothing) {
  lose_packets(1);
  const Finding finding = verdict(job, "transfer_stalled", {1, 2});
  EXPECT_THAT(finding.summary, HasSubstr("from rank 1 (node-1, pid 1001) on mlx5_0 port 1 to "
                                         "rank 2 (node-2, pid 1002) on mlx5_0 port 1"));
  EXPECT_EQ(finding.culprits[1].rdma_device, "mlx5_0");
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, PathsThatShareAPortNameIt) {
  lose_packets(1);
  lose_packets(2);
  EXPECT_THAT(verdict(job, "transfer_stalled", {2}).summary, HasSubstr("mlx5_0 port 1 of node-2"));
}

TEST_F(RdmaRing, PacketsInFlightOrRefusedAreNotLost) {
  lose_packets(1);
  sender(1).idle_ns = 0;
  verdict(job, "unexplained_stall", {});
  sender(1).idle_ns = 5 * kSecond;
  grow(2, RdmaTrouble::not_ready);
  verdict(job, "unexplained_stall", {});
}

TEST_F(RdmaRing, ReadingsFromBeforeTheStallAreNotCompared) {
  lose_packets(1);
  job.process(2).queue_pairs->time_ns -= kMinute;
  verdict(job, "unexplained_stall", {});
  *job.host_of(2).time_ns -= kMinute;
  EXPECT_THAT(kinds(job.diagnose()), Not(Contains("transfer_stalled")));
}

TEST_F(RdmaRing, NumbersAloneNameEndsOnlyWhereOneAnswerFits) {
  forget_nccl();
  lose_packets(1);
  verdict(job, "unexplained_stall", {});
  job.process(2).queue_pairs->pairs[1].receive_psn += 4;
  verdict(job, "transfer_stalled", {1, 2});
  job.process(3).queue_pairs->complete = false;
  verdict(job, "unexplained_stall", {});
}

TEST_F(RdmaRing, OfSendersThatLookAlikeItIsTheOneThatRetries) {
  forget_nccl();
  job.process(2).queue_pairs->pairs[1].receive_psn -= 16;
  verdict(job, "unexplained_stall", {});
  grow(1, RdmaTrouble::timeout);
  verdict(job, "transfer_stalled", {1, 2});
}

TEST_F(RdmaRing, APortThatStaysDownDrainsItsHostAlone) {
  port(2).state = PortState::down;
  lose_packets(1);
  EXPECT_THAT(verdict(job, "nic_error", {2}).summary,
              HasSubstr("On node-2, mlx5_0 port 1 is down"));
  EXPECT_EQ(action().kind, ActionKind::drain);
  EXPECT_THAT(action().hosts, ElementsAre("node-2"));
  port(2).state_ns = 0;
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, NoHostIsDrainedForTheSwitchOrTheSubnetManager) {
  port(1).state = port(2).state = PortState::down;
  verdict(job, "nic_error", {1, 2});
  EXPECT_EQ(action().kind, ActionKind::look);
  port(1).state = PortState::active;
  port(2).state = PortState::initializing;
  verdict(job, "nic_error", {2});
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, APortThatCameBackCountsOnlyIfItBrokeAPair) {
  port(2).down_time_ns = kNow - 11 * kSecond;
  verdict(job, "unexplained_stall", {});
  sender(1).failed = true;
  verdict(job, "nic_error", {2});
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, AnyOtherHostThatLostAPortPointsToTheSwitch) {
  port(2).state = PortState::down;
  lose_packets(1);
  port(0, 1).state = PortState::down;
  EXPECT_EQ(action().kind, ActionKind::drain) << "that port never had a cable";
  port(0, 1).down_time_ns = kNow - kHour;
  EXPECT_EQ(action().kind, ActionKind::drain) << "that port went down long before";
  port(0, 1).down_time_ns = kNow - 11 * kSecond;
  EXPECT_EQ(action().kind, ActionKind::look);
  const Finding finding = verdict(job, "nic_error", {2});
  EXPECT_THAT(finding.summary, HasSubstr("Ports are down on 2 hosts"));
  EXPECT_THAT(finding.advice, Not(Contains(HasSubstr("without that host"))));
}

TEST_F(RdmaRing, OnePortThatContainersSeeUnderTheirOwnHostNamesIsNoSwitch) {
  port(2).state = PortState::down;
  port(2).address = "10.9.0.3";
  port(0).device = "mlx5_2";
  for (QueuePair& pair : job.process(0).queue_pairs->pairs) pair.device = "mlx5_2";
  for (auto& connection : job.comm(0).rdma_connections) connection.device = "mlx5_2";
  port(0, 1) = port(2);
  EXPECT_THAT(verdict(job, "nic_error", {2}).summary, Not(HasSubstr("switch")));
  EXPECT_EQ(action().kind, ActionKind::drain);
  EXPECT_THAT(action().hosts, ElementsAre("node-2"));
  port(0, 1).address = "10.9.0.1";
  EXPECT_EQ(action().kind, ActionKind::look) << "that is another port";
  port(0, 1).address = port(2).address = std::nullopt;
  EXPECT_EQ(action().kind, ActionKind::look) << "nothing shows that it is the same port";
}

TEST_F(RdmaRing, ContainersThatBothNeedOnePortAreBothDrained) {
  port(2).state = PortState::down;
  port(2).address = "10.9.0.3";
  port(1) = port(2);
  EXPECT_EQ(action().kind, ActionKind::drain);
  EXPECT_THAT(action().hosts, ElementsAre("node-1", "node-2"));
}

TEST_F(RdmaRing, APortThatWasReadOnlyOnceStillPointsToTheSwitch) {
  port(1).state = port(2).state = PortState::down;
  port(1).state_ns = 0;
  EXPECT_EQ(action().kind, ActionKind::look);
}

TEST_F(RdmaRing, TwoJobsThatEachLoseAHostPointToTheSwitch) {
  port(2).state = PortState::down;
  JobBuilder other(1, 1, "other");
  other.hosts[0].name = "elsewhere";
  other.hosts[0].rdma = job.host_of(2).rdma;
  job.hosts.push_back(other.hosts[0]);
  for (const JobStatus& each : job.diagnose().jobs) EXPECT_NE(each.action.kind, ActionKind::drain);
}

TEST_F(RdmaRing, APortLeadsTheCrashThatItCaused) {
  port(2).state = PortState::down;
  sender(2).failed = true;
  job.end(2, {.time_ns = kNow - kSecond, .signal = "SIGABRT"});
  verdict(job, "nic_error", {2});
  EXPECT_EQ(action().kind, ActionKind::drain);
}

TEST_F(RdmaRing, APairToADeadRankBlamesNoLink) {
  lose_packets(1);
  sender(1).failed = true;
  grow(1, RdmaTrouble::gave_up);
  job.end(2, {.time_ns = kNow - 13 * kSecond, .signal = "SIGKILL"});
  verdict(job, "rank_dead", {2});
  EXPECT_THAT(kinds(job.diagnose()), Not(Contains("transfer_stalled")));
}

TEST_F(RdmaRing, OneEndAloneIsASuspicionThatBlamesNoRank) {
  job.comm(1).rdma_connections[0].unacknowledged = 2;
  see_only(1);
  const Document document = job.diagnose();
  const Finding& finding = document.findings.at(0);
  EXPECT_EQ(finding.kind, FindingKind::transfer_stalled);
  EXPECT_EQ(finding.confidence, Confidence::possible);
  EXPECT_THAT(finding.summary, HasSubstr("no answer from rank 2 of communicator job-world"));
  EXPECT_FALSE(document.jobs[0].ranks[0].culprit);
}

TEST_F(RdmaRing, RetriesAreTheJobsOnlyOnAPortOfItsOwn) {
  forget_nccl();
  grow(1, RdmaTrouble::timeout);
  see_only(1);
  EXPECT_EQ(kinds(job.diagnose()).at(0), "transfer_stalled");
  ++job.hosts[0].rdma->ports[0].connected_queue_pairs.value();
  verdict(job, "unexplained_stall", {});
}

class RdmaRingWithAbsentRank : public RdmaRing {
 protected:
  RdmaRingWithAbsentRank() : RdmaRing({3}) { job.sleep(3); }
};

TEST_F(RdmaRingWithAbsentRank, APortThatIsDownUnderIdlePairsIsOnlyMentioned) {
  port(1).state = PortState::down;
  EXPECT_THAT(verdict(job, "rank_absent", {3}).evidence, Contains(HasSubstr("port 1 is down")));
  EXPECT_EQ(action().kind, ActionKind::fix_job);
}

}  // namespace
}  // namespace gputrace::testing
