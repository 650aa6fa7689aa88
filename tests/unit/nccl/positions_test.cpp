#include <gmock/gmock.h>

#include "unit/nccl/fake_rank.h"
#include "unit/property.h"

namespace gputrace::nccl {
namespace {

using testing::ElementsAre;
using testing::Pair;

class Positions : public testing::Test, protected FakeRank {};

TEST_F(Positions, FollowNcclsCounterAfterALateAttach) {
  counter = 35;
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(0));
  all_reduce();
  all_reduce();
  read();
  EXPECT_THAT(positions(), ElementsAre(36, 37, 38));
  all_reduce();
  EXPECT_THAT(last().launched, ElementsAre(Pair("AllReduce", 39)));
}

TEST_F(Positions, OfAGroupAreInCallOrder) {
  init();
  call("ncclGroupStart");
  enter("ncclAllReduce");
  enter("ncclBroadcast");
  EXPECT_THAT(positions(), ElementsAre(1, 2));
  EXPECT_FALSE(last().operations[1].launched);
  EXPECT_EQ(last().launched_total, 0);
  call("ncclGroupEnd");
  counter = 2;
  all_reduce();
  const auto operations = last().operations;
  EXPECT_TRUE(operations[1].launched);
  EXPECT_EQ(operations[0].group.value(), operations[1].group);
  EXPECT_FALSE(operations[2].group);
  EXPECT_THAT(last().launched, ElementsAre(Pair("AllReduce", 2), Pair("Broadcast", 1)));
}

TEST_F(Positions, AreUnknownInAGroupThatBeganUnseen) {
  counter = 10;
  enter("ncclAllReduce");
  enter("ncclAllReduce");
  call("ncclGroupEnd");
  counter = 13;
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(0, 0, 14));
}

TEST_F(Positions, ACallBlockedBeforeItsLaunchIsNotCounted) {
  init();
  enter("ncclAllReduce");
  read();
  EXPECT_THAT(positions(), ElementsAre(1));
  EXPECT_FALSE(last().operations[0].launched);
  EXPECT_EQ(last().launched_total, 0);
  gap();
  read();
  EXPECT_EQ(last().launched_total, 0);
  EXPECT_FALSE(last().operations[0].launched);
}

TEST_F(Positions, SkipWhatNcclDoesNotCount) {
  init();
  all_reduce();
  enter("ncclAllReduce", {{'n', 0}});
  enter("ncclAlltoAll");
  call("cuStreamBeginCapture_v2");
  enter("ncclAllReduce");
  call("cuStreamEndCapture");
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(1, 0, 0, 0, 2));
  EXPECT_TRUE(last().operations[3].captured);
}

TEST_F(Positions, CountEmptyCollectivesWhereNcclDoes) {
  init();
  Reading old = reading();
  old.counts_empty = true;
  history.on_reading(old);
  all_reduce(0);
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(1, 2));
}

TEST_F(Positions, AreNotGivenWithOneRank) {
  size = 1;
  init();
  enter("ncclAllReduce");
  EXPECT_THAT(positions(), ElementsAre(0));
  EXPECT_FALSE(last().launched_total);
}

TEST_F(Positions, WithoutACounterLastFromInitToTheFirstGap) {
  has_counter = false;
  init();
  all_reduce();
  all_reduce();
  EXPECT_EQ(last().launched_total, 2);
  gap();
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(1, 2, 0));
  EXPECT_FALSE(last().launched_total);
}

TEST_F(Positions, AreWithdrawnWhenTheCounterProvesUnreliable) {
  counter = 5;
  all_reduce();
  all_reduce();
  Reading shared = reading();
  shared.communicators[0].counter_unreliable = true;
  shared.communicators[0].found.launched_total.reset();
  history.on_reading(shared);
  all_reduce();
  all_reduce();
  EXPECT_THAT(positions(), ElementsAre(0, 0, 0, 0));
  EXPECT_FALSE(last().launched_total);
}

TEST_F(Positions, AreNotGivenToAFailedCall) {
  init();
  all_reduce();
  leave(enter("ncclAllReduce"), 1);
  EXPECT_THAT(positions(), ElementsAre(1, 0));
  EXPECT_FALSE(last().operations[1].launched);
}

TEST_F(Positions, OfSendsCountByPeerAndDirectionUntilAGap) {
  size = 3;
  init();
  for (const std::uint64_t peer : {1, 2, 1}) enter("ncclSend", {{'p', peer}});
  enter("ncclRecv", {{'p', 1}});
  gap();
  enter("ncclSend", {{'p', 1}});
  EXPECT_THAT(positions(), ElementsAre(1, 1, 2, 1, 0));
  EXPECT_EQ(last().operations[1].peer, 2);
}

TEST_F(Positions, FromMemoryFillInBeforeThoseProbed) {
  counter = 2;
  all_reduce();
  Reading thorough = reading();
  thorough.thorough = true;
  thorough.communicators[0].found.operations = {{}, {.position = 2}, {.position = 3}};
  history.on_reading(thorough);
  EXPECT_THAT(positions(), ElementsAre(2, 3));
  EXPECT_TRUE(last().operations[1].time_ns);
}

// Each collective's count is its true position, or kUncounted.
TEST(PositionsProperty, AreNeverWrong) {
  constexpr std::uint64_t kUncounted = 1 << 30;
  check_property([&] {
    FakeRank job;
    job.has_counter = *rc::gen::arbitrary<bool>();
    job.probed = *rc::gen::arbitrary<bool>();
    job.init();
    bool grouping = false;
    std::uint64_t called = 0;
    std::optional<Reading> in_flight;
    for (int step = 0; step < 60; ++step) {
      const int action = *rc::gen::resize(100, rc::gen::inRange(0, 12));
      if (action < 5) {
        job.enter("ncclAllReduce", {{'n', ++called}});
      } else if (action < 7) {
        job.call(std::exchange(grouping, !grouping) ? "ncclGroupEnd" : "ncclGroupStart");
      } else if (action == 7) {
        job.probed = !job.probed;
        job.gap();
      } else if (action == 8 && job.has_counter) {
        in_flight = job.reading();
      } else if (action == 9 && in_flight) {
        job.history.on_reading(*std::exchange(in_flight, std::nullopt));
      } else if (action == 10 && job.has_counter && !grouping) {
        job.enter("ncclAllReduce", {{'n', kUncounted}});
        in_flight.reset();
        job.read();
      }
      if (!grouping) job.counter = called;
      for (const Communicator& each : job.history.communicators(job.now)) {
        for (const Operation& operation : each.operations) {
          // Until the next call, one that NCCL skips looks like one that it has yet to launch.
          if (operation.count == kUncounted && !operation.launched) continue;
          RC_ASSERT(!operation.position || operation.position == operation.count);
        }
      }
    }
  });
}

TEST_F(Positions, FinishWhenAWaitOnTheirStreamReturns) {
  init();
  all_reduce();
  call("cuStreamSynchronize", {{'s', 0x6000}});
  leave(enter("cuStreamSynchronize"), 700);
  EXPECT_FALSE(last().finished_total);
  call("cuStreamSynchronize");
  EXPECT_EQ(last().finished_total, 1);
  all_reduce();
  enter("cuStreamSynchronize");
  EXPECT_EQ(last().finished_total, 1);
  call("cuCtxSynchronize_v2");
  EXPECT_EQ(last().finished_total, 2);
}

TEST_F(Positions, DoNotFinishByAWaitThatMayHaveMissedThem) {
  init();
  all_reduce();
  ++tid;
  call("cuStreamSynchronize");
  EXPECT_FALSE(last().finished_total);
  --tid;
  address = 0x2000;
  init(7);
  all_reduce();
  call("cuCtxSynchronize");
  EXPECT_FALSE(last().finished_total);
}

TEST(Disagreement, StaysInTheDocumentOfAJobThatFinished) {
  std::array<FakeRank, 3> ranks;
  const std::array histories{&ranks[0].history, &ranks[1].history, &ranks[2].history};
  for (int batch = 0; batch < 4; ++batch) {
    for (int index = 0; index < 3; ++index) {
      FakeRank& job = ranks[index];
      job.rank = index;
      job.size = 3;
      if (batch == 0) job.init();
      for (int call = 0; call < 1000; ++call)
        job.all_reduce(index == 2 && job.counter >= 37 ? 3 : 1);
      if (batch == 3) job.call("ncclCommDestroy");
      pin_disagreements(histories);
    }
  }
  for (const FakeRank& job : ranks) {
    EXPECT_THAT(job.positions(), testing::IsSupersetOf({37, 38, 39, 4000}));
    EXPECT_LE(job.positions().size(), 40);
    EXPECT_EQ(job.last().state, CommunicatorState::destroyed);
    EXPECT_EQ(job.last().launched_total, 4000);
  }
}

}  // namespace
}  // namespace gputrace::nccl
