#include "unit/diagnose/verdict.h"

namespace gputrace::testing {
namespace {

TEST(RankDead, NamesTheFirstToGoAndItsFirstFault) {
  JobBuilder job(3);
  job.end(0, {.time_ns = kNow, .signal = "SIGTERM"});
  job.end(2, {.time_ns = kNow - kSecond, .status = 1});
  job.end(1, {.time_ns = kNow, .signal = "SIGABRT"});
  job.process(1).fault = Fault{.signal = "SIGSEGV",
                               .tid = 77,
                               .time_ns = kNow - 2 * kSecond,
                               .native_stack = NativeStack({{"on_done(int)", "libplugin.so"}})};
  const Finding finding = verdict(job, "rank_dead", {1});
  EXPECT_EQ(finding.summary, "Rank 1 (node-0, pid 1001) crashed with SIGSEGV in on_done.");
  EXPECT_EQ(finding.culprits[0].tid, 77);
  EXPECT_THAT(finding.evidence, Contains(HasSubstr("SIGABRT")));
}

TEST(RankDead, PrefersAKillToAnErrorExitWhateverTheClocksSay) {
  JobBuilder job(2, 1);
  job.end(0, {.time_ns = kNow - kMinute, .status = 1});
  job.end(1, {.time_ns = kNow, .signal = "SIGKILL"});
  verdict(job, "rank_dead", {1});
}

TEST(RankDead, ACleanExitCountsOnlyIfOthersWaitForTheRank) {
  JobBuilder job(3);
  job.end(1, {.time_ns = kNow, .status = 0});
  job.end(2, {.time_ns = kNow, .status = 0});
  job.launch(0);
  job.sleep(0);
  EXPECT_THAT(job.diagnose().findings, IsEmpty());
  job.wait(0);
  EXPECT_THAT(verdict(job, "rank_dead", {1, 2}).summary, HasSubstr("exited with status 0"));
}

// Rank 1 was last read seven collectives before its peer's last.
JobBuilder unprobed_exit(Exit exit) {
  JobBuilder job(2);
  for (int i = 0; i < 7; ++i) job.launch(0);
  job.wait(0);
  job.end(1, std::move(exit));
  job.process(1).idle_ns.reset();
  job.process(1).calls.clear();
  job.comm(1).idle_ns = 0;
  return job;
}

TEST(RankDead, WithoutProbesItsLastCountMayBeShort) {
  const JobBuilder job = unprobed_exit({.time_ns = kNow, .status = 1});
  EXPECT_THAT(verdict(job, "rank_dead", {1}).summary, HasSubstr("never launched AllReduce #44"));
}

TEST(RankDead, WithoutProbesOneThatEndedWellMayHaveDoneItsPart) {
  JobBuilder job = unprobed_exit({.time_ns = kNow, .status = 0});
  const Finding finding = verdict(job, "rank_dead", {1});
  EXPECT_EQ(finding.confidence, Confidence::possible);
  EXPECT_EQ(finding.position, std::nullopt);

  job.comm(0).local_ranks = std::vector{0};
  job.comm(0).transfers = std::vector<Transfer>();
  verdict(job, "unexplained_stall", {});
}

TEST(RankDead, ACancelledJobHasNoCulprit) {
  for (const std::string signal : {"SIGTERM", "SIGINT", "SIGKILL"}) {
    JobBuilder job(2);
    for (const int rank : {0, 1}) job.end(rank, {.time_ns = kNow + rank, .signal = signal});
    EXPECT_THAT(job.diagnose().findings, IsEmpty());
  }
}

TEST(RankDead, AGapOnAHostIsADeadRankAndAMissingHostIsNot) {
  JobBuilder job(8, 4);
  job.hang_without({6});
  job.hosts[1].processes.erase(job.hosts[1].processes.begin() + 2);
  EXPECT_EQ(verdict(job, "rank_dead", {6}).culprits[0].host, "node-1");
  job.hosts.pop_back();
  verdict(job, "unexplained_stall", {});
}

TEST(RankStopped, IsNamedEvenInsideAStuckCall) {
  JobBuilder job(3);
  job.hang_without({});
  job.process(1).state = ProcessState::stopped;
  EXPECT_THAT(verdict(job, "rank_stopped", {1}).advice, Contains(HasSubstr("kill -CONT 1001")));
  for (const int rank : {0, 2}) job.process(rank).state = ProcessState::frozen;
  EXPECT_FALSE(has_error(job.diagnose())) << "a suspended job";
}

TEST(RankInTeardown, ShowsTheFailureThatCameBefore) {
  JobBuilder job(3);
  job.hang_without({1});
  job.wait(1, "ncclCommDestroy");
  job.process(1).failed_calls = {
      {.function = "cuMemAlloc_v2", .error = "CUDA_ERROR_OUT_OF_MEMORY"}};
  EXPECT_THAT(verdict(job, "rank_in_teardown", {1}).summary, HasSubstr("OUT_OF_MEMORY"));
}

TEST(RankInTeardown, IsNotAVictimWhoseWatchdogAborts) {
  JobBuilder job(3);
  job.hang_without({2});
  job.sleep(2);
  job.wait(0, "ncclCommAbort");
  verdict(job, "rank_absent", {2});
}

TEST(GpuError, NamesTheStickyErrorBehindUnhandledCudaError) {
  JobBuilder job(3);
  job.hang_without({1});
  job.end(1, {.time_ns = kNow, .status = 1});
  job.process(1).failed_calls = {
      {.function = "ncclAllReduce", .time_ns = 2, .error = "ncclUnhandledCudaError"},
      {.function = "cuStreamSynchronize", .time_ns = 1, .error = "CUDA_ERROR_ILLEGAL_ADDRESS"}};
  const Finding finding = verdict(job, "gpu_error", {1});
  EXPECT_THAT(finding.summary, HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS on GPU 1"));
  EXPECT_THAT(finding.summary, HasSubstr("unhandled cuda error"));
}

TEST(GpuError, IsNotAnAllocationThatFailedAndWasRetried) {
  JobBuilder job(1);
  job.process(0).failed_calls = {
      {.function = "cuMemAlloc_v2", .error = "CUDA_ERROR_OUT_OF_MEMORY"}};
  EXPECT_THAT(job.diagnose().findings, IsEmpty());
}

TEST(InitIncomplete, NamesTheRankThatNeverJoinedUnlessItIsWorking) {
  JobBuilder job(3);
  for (Process& process : job.hosts[0].processes) process.communicators.clear();
  job.wait(0, "ncclCommInitRankConfig");
  job.wait(1, "ncclCommInitRankConfig");
  job.sleep(2);
  verdict(job, "init_incomplete", {2});
  job.compute(2);
  verdict(job, "rank_slow", {2});
  job.hosts[0].processes.pop_back();
  verdict(job, "init_incomplete", {});
  job.process(0).environment = {{"LOCAL_RANK", "0"}, {"LOCAL_WORLD_SIZE", "3"}};
  verdict(job, "init_incomplete", {2});
}

TEST(InitIncomplete, NamesTheRankThatFormsASecondCommunicatorAlone) {
  JobBuilder job(3);
  job.hang_without({1});
  job.wait(1, "ncclCommInitRank");
  verdict(job, "init_incomplete", {1});
}

TEST(RankDead, IsNotTheRankWhoseWatchdogHappenedToFireFirst) {
  JobBuilder job(3);
  job.hang_without({});
  job.end(1, {.time_ns = kNow - kSecond, .signal = "SIGABRT"});
  verdict(job, "unexplained_stall", {});
  for (const int rank : {0, 2}) job.end(rank, {.time_ns = kNow, .signal = "SIGTERM"});
  verdict(job, "unexplained_stall", {});
}

TEST(RankDead, IsNotARankThatLostItsPeerOnAnotherHost) {
  JobBuilder job(2, 1);
  job.hosts.pop_back();
  job.comm(0).async_error = "ncclRemoteError";
  job.end(0, {.time_ns = kNow, .status = 1});
  EXPECT_THAT(verdict(job, "unexplained_stall", {}).summary, HasSubstr("losing a peer"));
}

TEST(InitIncomplete, IsNotARankThatLeftASlowInitFirst) {
  JobBuilder job(3);
  for (const int rank : {1, 2}) {
    job.comm(rank).state = CommunicatorState::initializing;
    job.wait(rank, "ncclCommInitRank");
  }
  job.launch(0);
  job.wait(0);
  verdict(job, "unexplained_stall", {});
}

TEST(RankDead, IsMatchedWithItsPeersThoughItsCommunicatorWasNeverRead) {
  JobBuilder job(2);
  job.hang_without({1});
  job.end(1, {.time_ns = kNow, .status = 0});
  job.comm(1).id = "from the unique id";
  job.comm(1).local_ranks.reset();
  EXPECT_EQ(verdict(job, "rank_dead", {1}).position, 38);
}

}  // namespace
}  // namespace gputrace::testing
