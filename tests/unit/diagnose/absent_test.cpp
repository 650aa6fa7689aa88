#include "unit/diagnose/verdict.h"

namespace gputrace::testing {
namespace {

TEST(RankAbsent, NamesTheRankTheOperationTheLineAndTheReason) {
  JobBuilder job(8);
  job.hang_without({2});
  job.wait_for_loader(2);
  job.add_worker(2);
  const Finding finding = verdict(job, "rank_absent", {2});
  EXPECT_EQ(finding.summary,
            "Rank 2 (node-0, pid 1002) never launched AllReduce #38 (4 MiB, float32). It is "
            "waiting for its data loader at train.py:88. Ranks 0-1 and 3-7 wait for it.");
  EXPECT_EQ(finding.confidence, Confidence::certain);
  EXPECT_EQ(finding.culprits.size(), 1) << "the idle worker is not to blame";
  EXPECT_THAT(kinds(job.diagnose()), ElementsAre("rank_absent", "stuck_call"));
  job.attach_late();
  EXPECT_THAT(verdict(job, "rank_absent", {2}).summary, HasSubstr("launched AllReduce #38. It"));
}

TEST(RankAbsent, IsNeverCertainAfterAShortWatchOrWithoutProbes) {
  JobBuilder job(2);
  job.hang_without({1});
  job.sleep(1);
  job.hosts[0].quick = true;
  for (const Finding& finding : job.diagnose().findings) {
    EXPECT_EQ(finding.confidence, Confidence::likely);
    EXPECT_THAT(finding.advice, Contains(HasSubstr("--duration")));
  }
  job.hosts[0].quick = false;
  job.thread(0).call->confirmed_by_probe = false;
  EXPECT_EQ(verdict(job, "rank_absent", {1}).confidence, Confidence::likely);
}

TEST(RankAbsent, FollowsWaitsAcrossCommunicatorsToTheRoot) {
  JobBuilder job(4, 2);
  job.add_communicator("pair", {2, 3});
  job.hang_without({2, 3});
  job.launch(2, "AllGather", "pair");
  job.wait(2);
  job.sleep(3);
  const Finding finding = verdict(job, "rank_absent", {3});
  EXPECT_THAT(finding.waiting_ranks, ElementsAre(0, 1, 2));
}

TEST(RankAbsent, FollowsTheRankToADeadOrLockedWorker) {
  JobBuilder job(2);
  job.hang_without({1});
  job.wait_for_loader(1);
  job.add_worker(1);
  Process& worker = job.add_worker(1);
  worker.threads[0].syscall = "futex";
  worker.threads[0].python_stack = PythonStack({{"__getitem__", "/home/ml/data.py", 31}});
  Finding finding = verdict(job, "rank_absent", {1});
  EXPECT_THAT(finding.summary, HasSubstr("is blocked on a lock at data.py:31"));
  EXPECT_EQ(finding.culprits.back().pid, worker.pid);
  worker.state = ProcessState::exited;
  worker.exit = Exit{.signal = "SIGKILL"};
  EXPECT_THAT(verdict(job, "rank_absent", {1}).summary, HasSubstr("was killed by SIGKILL"));
  job.wait_for_loader(0);
  job.launch(1);
  EXPECT_EQ(verdict(job, "loader_stalled", {1}).severity, Severity::error);
}

TEST(RankAbsent, TakesTheLineOfAnAutogradWaitFromTheMainThread) {
  JobBuilder job(2);
  job.hang_without({1});
  job.sleep(1);
  job.process(0).threads.push_back({.tid = 7, .name = "pt_autograd_0", .call = job.thread(0).call});
  job.thread(0).call.reset();
  verdict(job, "rank_absent", {1});
  EXPECT_THAT(job.diagnose().findings.back().summary, HasSubstr("at train.py:95"));
}

TEST(RankAbsent, IsFoundWhenThePeersWaitInConnectionSetUpAndSoTie) {
  JobBuilder job(3);
  job.wait(0, "ncclAllReduce");
  job.wait(1, "ncclAllReduce");
  job.sleep(2);
  job.attach_late();
  EXPECT_EQ(verdict(job, "rank_absent", {2}).position, 38);
}

TEST(RankAbsent, IsFoundWhenThePeersPollAndShowNoStuckCall) {
  JobBuilder job(3);
  job.hang_without({2});
  for (const int rank : {0, 1, 2}) job.sleep(rank);
  EXPECT_EQ(verdict(job, "rank_absent", {2}).confidence, Confidence::likely);
}

TEST(RankAbsent, SparesARankThatWaitsForTheCulpritAtACpuBarrier) {
  JobBuilder job(3);
  job.hang_without({1, 2});
  job.sleep(1);
  job.sleep(2);
  job.thread(1).native_stack = NativeStack({{.function = "c10d::TCPStore::wait()"}});
  verdict(job, "rank_absent", {2});
}

TEST(RankAbsent, ComparesStacksWhereTheLayoutIsUnknown) {
  JobBuilder job(4);
  job.hang_without({2});
  job.sleep(2);
  for (Process& process : job.hosts[0].processes) process.communicators.clear();
  EXPECT_EQ(verdict(job, "rank_absent", {2}).confidence, Confidence::possible);
}

TEST(RankAbsent, ComparesNoStacksWhileARankIsUnread) {
  JobBuilder job(4);
  job.hang_without({2, 3});
  job.sleep(2);
  for (Process& process : job.hosts[0].processes) process.communicators.clear();
  job.process(3).threads.clear();
  job.process(3).idle_ns.reset();
  verdict(job, "unexplained_stall", {});
}

TEST(RankAbsent, FollowsAPipelineToTheStageThatNeverSent) {
  JobBuilder job(3);
  for (const int rank : {1, 2}) {
    job.launch(rank - 1, "Send", "world", rank);
    job.launch(rank, "Recv", "world", rank - 1);
    job.launch(rank, "Recv", "world", rank - 1);
    job.wait(rank);
  }
  job.sleep(0);
  EXPECT_THAT(verdict(job, "rank_absent", {0}).summary, HasSubstr("the Send to rank 1"));
  job.compute(0);
  EXPECT_FALSE(has_error(job.diagnose()));
}

TEST(RankAbsent, BlamesTheRankThatHungAndNotThoseThatTimedOut) {
  JobBuilder job(3);
  job.hang_without({2});
  job.sleep(2);
  job.end(0, {.time_ns = kNow - kSecond, .signal = "SIGABRT"});
  verdict(job, "rank_absent", {2});
  job.end(1, {.time_ns = kNow - kSecond, .signal = "SIGABRT"});
  job.end(2, {.time_ns = kNow, .signal = "SIGTERM"});
  EXPECT_THAT(verdict(job, "rank_absent", {2}).summary, HasSubstr("died waiting"));
}

TEST(RankAbsent, IsNotSaidOfAJobThatMayHaveCaughtUpAndFinished) {
  JobBuilder job(3);
  job.hang_without({2});
  job.attach_late();
  job.sleep(2);
  for (const int rank : {0, 1}) job.end(rank, {.time_ns = kNow});
  verdict(job, "rank_absent", {2});
  job.end(2, {.time_ns = kNow});
  EXPECT_FALSE(has_error(job.diagnose()));
  job.end(0, {.time_ns = kNow, .signal = "SIGABRT"});
  verdict(job, "rank_absent", {2});
}

TEST(RankSlow, IsAWarningAndSoIsTheStuckCall) {
  JobBuilder job(4);
  job.hang_without({0});
  job.compute(0);
  verdict(job, "rank_slow", {0});
  EXPECT_FALSE(has_error(job.diagnose()));

  job.sleep(0);
  job.thread(0).syscall = "write";
  job.thread(0).wait_path = "/ckpt/step-37.pt";
  EXPECT_THAT(verdict(job, "rank_slow", {0}).summary, HasSubstr("file I/O on /ckpt/step-37.pt"));

  job.wait_for_loader(0);
  job.add_worker(0).threads[0].cpu_share = 0.9;
  verdict(job, "rank_slow", {0});
}

TEST(RankSlow, IsARankThatWorksInAnOpenMpTeamOrTakesLocks) {
  const auto on_one_line_in = [](const char* function, bool works) {
    JobBuilder job(2);
    job.hang_without({0});
    works ? job.compute(0) : job.sleep(0);
    if (!works) job.thread(0).syscall = "futex";
    job.thread(0).unchanged_ns = 12 * kSecond;
    job.thread(0).native_stack = NativeStack({{.function = function}});
    return job;
  };
  for (const char* function : {"GOMP_parallel", "pthread_mutex_lock"}) {
    verdict(on_one_line_in(function, true), "rank_slow", {0});
    EXPECT_THAT(verdict(on_one_line_in(function, false), "rank_absent", {0}).summary,
                HasSubstr("waiting for a lock at"));
  }
  verdict(on_one_line_in("pthread_spin_lock", true), "rank_absent", {0});
}

TEST(RankSlow, DoesNotExcuseAnotherRankThatIsStuck) {
  JobBuilder job(4);
  job.hang_without({0, 3});
  job.compute(0);
  job.sleep(3);
  const Document document = job.diagnose();
  ASSERT_THAT(kinds(document), ElementsAre("rank_absent", "rank_slow", "stuck_call"));
  EXPECT_THAT(culprit_ranks(document.findings[0]), ElementsAre(3));
  EXPECT_EQ(document.findings[2].severity, Severity::error);
}

TEST(RankSlow, IsFoundWhenThePeersWaitInAStore) {
  JobBuilder job(3);
  job.compute(0);
  for (const int rank : {1, 2}) {
    job.sleep(rank);
    job.thread(rank).native_stack = NativeStack({{.function = "c10d::TCPStore::wait()"}});
  }
  verdict(job, "rank_slow", {0});
}

TEST(WrongRank, TheLowestCountInAGpuWaitIsNotAbsent) {
  JobBuilder job(4);
  job.hang_without({1});
  job.wait(1, "cuMemcpyDtoHAsync_v2");
  EXPECT_THAT(verdict(job, "unexplained_stall", {}).summary, HasSubstr("AllReduce #37"));
  job.comm(1).finished_total = 37;
  verdict(job, "rank_absent", {1});
}

TEST(WrongRank, OnlyAWholeListOfTransfersShowsThatAllHaveFinished) {
  JobBuilder job(4, 1);
  job.hang_without({1});
  job.wait(1, "cuMemcpyDtoHAsync_v2");
  verdict(job, "unexplained_stall", {});
  job.comm(1).transfers.emplace();
  verdict(job, "rank_absent", {1});
  job.host_of(1).gputrace_version = "0.1.0";
  verdict(job, "unexplained_stall", {});
}

TEST(WrongRank, TheIdleRootOfABroadcastMayHaveFinished) {
  JobBuilder job(3);
  for (const int rank : {0, 1, 2}) {
    job.launch(rank, "Broadcast").root = 0;
    job.wait(rank);
  }
  job.sleep(0);
  verdict(job, "unexplained_stall", {});
  job.attach_late();
  verdict(job, "unexplained_stall", {});
}

TEST(WrongRank, AWaitJustShortOfTheThresholdIsStillAWait) {
  JobBuilder job(2);
  job.hang_without({1});
  job.wait(1);
  job.thread(1).call = Call{.function = "cuStreamSynchronize", .age_ns = 9 * kSecond};
  verdict(job, "unexplained_stall", {});
}

TEST(WrongRank, CommunicatorsThatShareAnIdAreNotCompared) {
  JobBuilder job(2);
  job.add_communicator("a", {0, 1});
  job.add_communicator("b", {0, 1});
  for (const int rank : {0, 1}) {
    job.comm(rank, "b").id = job.comm(rank, "a").id;
    job.launch(rank, "AllGather", "a");
    job.launch(rank, "Broadcast", "b");
  }
  EXPECT_THAT(job.diagnose().findings, IsEmpty());
}

TEST(WrongRank, RanksThatWorkOnTheirOwnDoNotExcuseOneThatIsStuck) {
  JobBuilder job(4);
  job.add_communicator("unused", {0, 1, 2, 3});
  job.wait(2);
  EXPECT_EQ(verdict(job, "unexplained_stall", {}).severity, Severity::error);
}

TEST(RankSlow, BecomesAbsentWhenAFileCallDoesNotMoveAtAll) {
  JobBuilder job(2);
  job.hang_without({1});
  job.wait_for_loader(1);
  Thread& worker = job.add_worker(1).threads[0];
  worker.python_stack = PythonStack({{"__getitem__", "/home/ml/data.py", 31},
                                     {"fetch", "/env/torch/utils/data/_utils/fetch.py", 52}});
  worker.wait_path = "/data/shard-37.tar";
  worker.wakeups = 40;
  verdict(job, "rank_slow", {1});
  worker.wakeups = 0;
  EXPECT_THAT(verdict(job, "rank_absent", {1}).summary,
              HasSubstr("is blocked on /data/shard-37.tar at data.py:31"));

  job.sleep(1);
  job.thread(1).wait_path = "/ckpt/step-37.pt";
  verdict(job, "rank_slow", {1});
  job.thread(1).unchanged_ns = 6 * kMinute;
  verdict(job, "rank_absent", {1});
}

}  // namespace
}  // namespace gputrace::testing
