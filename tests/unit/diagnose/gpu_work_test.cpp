#include "unit/diagnose/verdict.h"

namespace gputrace::testing {
namespace {

// Three ranks of one host have launched #38 and wait, and we came late.
class GpuCounters : public ::testing::Test {
 protected:
  explicit GpuCounters(const std::set<int>& absent = {}, int per_host = 8) : job(3, per_host) {
    job.hang_without(absent);
    job.attach_late();
  }

  // Data from rank 0 waits for rank 1 in a ring.
  void use_shared_memory() {
    set(0, {WorkCounter::shared_memory, 100, 0, true});
    set(1, {WorkCounter::shared_memory, 96, 8, false});
    set(2, {WorkCounter::shared_memory, 96, 0});
  }

  void add_group(const std::string& id, std::uint64_t called, std::uint64_t finished) {
    for (int rank = 0; rank < 3; ++rank) {
      ProcessGroup group{id, id, "nccl", GroupSource::recorder, rank, 3, {{0, 3}}, id};
      group.called = called;
      group.finished = finished;
      group.last_call_time_ns = kNow - kHour;
      for (auto number = finished + 1; number <= called; ++number, ++group.pending_total)
        group.pending.push_back({number, kNow - kHour, {}, {"all_reduce"}});
      job.process(rank).process_groups.push_back(std::move(group));
    }
  }

  void set(int rank, const GpuWork& work) { job.comm(rank).gpu_work = work; }
  void names_nobody() { verdict(job, "unexplained_stall", {}); }

  JobBuilder job;
};

TEST_F(GpuCounters, DataThatWaitsInSharedMemoryNamesTheGpu) {
  use_shared_memory();
  EXPECT_THAT(verdict(job, "gpu_stalled", {1}).summary, HasSubstr("launched an operation"));
  add_group("world", 38, 37);
  EXPECT_THAT(verdict(job, "gpu_stalled", {1}).summary, HasSubstr("launched all_reduce #38"));
  const Document document = job.diagnose();
  std::vector<std::optional<std::uint64_t>> started;
  for (const MemberStatus& member : document.jobs.at(0).groups.at(0).members)
    started.push_back(member.progress.started);
  EXPECT_THAT(started, ElementsAre(38, 37, std::nullopt));
}

TEST_F(GpuCounters, StepsThatStillMoveNameNobody) {
  use_shared_memory();
  job.comm(2).idle_ns = 0;
  job.comm(2).idle_is_lower_bound = false;
  EXPECT_THAT(blamed(job.diagnose()), IsEmpty());
}

TEST_F(GpuCounters, OfTwoWithDataWaitingNeitherIsNamedUnlessAllAreAtOneCollective) {
  use_shared_memory();
  set(2, {WorkCounter::shared_memory, 96, 1, false});
  names_nobody();
  add_group("world", 38, 37);
  verdict(job, "gpu_stalled", {1, 2});
}

TEST_F(GpuCounters, ARankThatMayWaitInAReceiveIsNotNamed) {
  use_shared_memory();
  job.comm(1).gpu_work->misses_sends_and_receives = true;
  names_nobody();
  add_group("world", 38, 37);
  verdict(job, "gpu_stalled", {1});
  for (const int rank : {0, 1, 2})
    job.process(rank).process_groups[0].pending[0].call.operation = "all_to_all";
  names_nobody();
}

TEST_F(GpuCounters, ARankThatMayWaitInAnotherGroupIsNotNamed) {
  use_shared_memory();
  job.add_communicator("experts", {0, 1, 2});
  for (const int rank : {0, 1, 2}) job.comm(rank, "experts").launched_total = 5;
  names_nobody();
  add_group("world", 38, 37);
  add_group("experts", 5, 4);
  names_nobody();
  for (const int rank : {0, 1, 2}) job.process(rank).process_groups.pop_back();
  add_group("experts", 5, 5);
  verdict(job, "gpu_stalled", {1});
}

TEST_F(GpuCounters, AKernelsCountersNameTheOneGpuThatHasBegunLeast) {
  EXPECT_THAT(verdict(job, "unexplained_stall", {}).advice,
              Contains(HasSubstr("NCCL_PROGRESS_COUNTERS=1")));
  using enum WorkCounter;
  for (const WorkCounter counter : {work_fifo, profiler, progress_counters}) {
    set(0, {counter, 76, 4});
    set(1, {counter, 74, 6});
    set(2, {counter, 76, 4});
    verdict(job, "gpu_stalled", {1});
    set(2, {counter, 74, 6});  // either may wait for the other
    names_nobody();
    set(2, {counter, 76, 5});  // it has launched other work
    names_nobody();
  }
  set(1, {progress_counters, 74, 6, true});  // it is inside an earlier collective
  set(2, {progress_counters, 76, 4});
  names_nobody();
}

class GpuCountersOfAbsent : public GpuCounters {
 protected:
  GpuCountersOfAbsent() : GpuCounters({1}) { job.sleep(1); }
};

TEST_F(GpuCountersOfAbsent, DataAlsoWaitsForARankThatHasNotLaunched) {
  use_shared_memory();
  verdict(job, "rank_absent", {1});
}

TEST(Graphs, ARankThatStopsReplayingIsAbsentIfNcclShowsAGraph) {
  JobBuilder job(3);
  for (const int rank : {0, 2}) job.wait(rank);
  job.sleep(1);
  job.attach_late();
  verdict(job, "unexplained_stall", {});
  for (const int rank : {0, 1, 2}) job.comm(rank).has_graphs = true;
  verdict(job, "rank_absent", {1});
}

class GpuCountersOfTwoHosts : public GpuCounters {
 protected:
  GpuCountersOfTwoHosts() : GpuCounters({}, 2) { add_group("world", 38, 37); }
};

TEST_F(GpuCountersOfTwoHosts, ARankThatMayWaitForTheNetworkIsNotNamed) {
  use_shared_memory();
  names_nobody();
  job.comm(1).transfers.emplace();
  verdict(job, "gpu_stalled", {1});
}

}  // namespace
}  // namespace gputrace::testing
