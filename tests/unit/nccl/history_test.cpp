#include <gmock/gmock.h>

#include "unit/nccl/fake_rank.h"

namespace gputrace::nccl {
namespace {

using testing::ElementsAre;
using State = CommunicatorState;

class Lifecycle : public testing::Test, protected FakeRank {
 protected:
  std::size_t how_many() const { return history.communicators(now).size(); }
};

TEST_F(Lifecycle, AnInitThatNeverReturnsHasAnIdentity) {
  rank = 1;
  enter_init();
  now += kSecond;
  EXPECT_EQ(last().id, "0000000000abcdef");
  EXPECT_EQ(last().rank, 1);
  EXPECT_EQ(last().size, 2);
  EXPECT_EQ(last().state, State::initializing);
  EXPECT_EQ(last().idle_ns, kSecond);
  EXPECT_THAT(history.hints(), ElementsAre(0x7ff0 | kIndirectHint));
}

TEST_F(Lifecycle, CallsAndMemoryDescribeOneCommunicator) {
  const CallEvent init_call = enter_init();
  Reading during = reading();
  during.communicators[0].found.state = State::initializing;
  history.on_reading(during);
  EXPECT_EQ(how_many(), 1);
  EXPECT_EQ(last().tid, tid);
  leave(init_call);
  EXPECT_EQ(how_many(), 1);
  EXPECT_EQ(last().id, "hash");
  EXPECT_EQ(last().state, State::ready);
  EXPECT_THAT(history.hints(), ElementsAre(address));
}

TEST_F(Lifecycle, AReadingMayOvertakeTheCalls) {
  probed = false;
  const CallEvent init_call = enter_init();
  CallEvent collective = enter("ncclAllReduce");
  collective.entered_ns += 10;
  now += 20;
  counter = 1;
  read();
  history.on_call(init_call);
  probed = true;
  leave(init_call);
  history.on_call(collective);
  EXPECT_EQ(how_many(), 1);
  EXPECT_THAT(positions(), ElementsAre(1));
  EXPECT_EQ(last().launched_total, 1);
}

TEST_F(Lifecycle, AFailedInitLeavesNothing) {
  leave(enter_init(), 2);
  EXPECT_EQ(how_many(), 0);
}

TEST_F(Lifecycle, InitGoesOnInAGroupOrInTheBackground) {
  call("ncclGroupStart");
  init();
  const CallEvent end = enter("ncclGroupEnd");
  EXPECT_EQ(last().state, State::initializing);
  leave(end);
  EXPECT_EQ(last().state, State::ready);

  address = 0x2000;
  leave(enter_init(), 7);
  EXPECT_EQ(last().state, State::initializing);
  leave(enter("ncclAllReduce"), 7);
  EXPECT_EQ(last().state, State::ready);
  EXPECT_THAT(positions(), ElementsAre(1));
}

TEST_F(Lifecycle, WithNoInitAndNoLayoutIdentityIsUnknown) {
  has_counter = false;
  all_reduce();
  EXPECT_FALSE(last().id || last().rank || last().size || last().launched_total);
  EXPECT_EQ(last().operations.at(0).bytes, 4096);
}

TEST_F(Lifecycle, AnAddressCanBeUsedAgain) {
  init();
  all_reduce();
  const Reading stale = reading();
  const CallEvent destroy = enter("ncclCommDestroy");
  EXPECT_EQ(last().state, State::destroying);
  leave(destroy);
  init(2);
  history.on_reading(stale);
  EXPECT_EQ(how_many(), 2);
  EXPECT_EQ(history.communicators(now)[0].state, State::destroyed);
  EXPECT_EQ(last().launched_total, 0);

  read();
  id = "another";
  read();
  EXPECT_EQ(how_many(), 3);
}

TEST_F(Lifecycle, OnlySoManyDestroyedAreKept) {
  for (int round = 1; round <= 100; ++round) {
    init(round << 8);
    call("ncclCommAbort");
  }
  EXPECT_EQ(how_many(), 17);
  EXPECT_THAT(history.hints(), testing::IsEmpty());
}

TEST_F(Lifecycle, IdleTimeIsALowerBoundUntilSomethingMoves) {
  const auto read_with_done = [&](std::uint64_t done) {
    Reading next = reading();
    next.communicators[0].found.transfers = {{{.steps = 8, .done = done}}};
    history.on_reading(next);
  };
  read_with_done(1);
  now += kSecond;
  read_with_done(1);
  EXPECT_GE(last().idle_ns, kSecond);
  EXPECT_TRUE(last().idle_is_lower_bound);
  EXPECT_FALSE(history.last_progress());
  read_with_done(2);
  EXPECT_EQ(history.last_progress(), now);
  ++counter;
  read();
  EXPECT_EQ(last().idle_ns, 0);
  EXPECT_FALSE(last().idle_is_lower_bound);
}

TEST_F(Lifecycle, ACounterThatMovesUnprobedIsProgress) {
  read();
  all_reduce();
  counter += 50;
  now += kSecond;
  read();
  EXPECT_EQ(history.last_progress(), now);
}

TEST_F(Lifecycle, AGraphLaunchIsProgressForCommunicatorsInGraphs) {
  read();
  enter("cuGraphLaunch");
  EXPECT_EQ(history.last_progress(), now);
  EXPECT_TRUE(last().idle_is_lower_bound);
  Reading captured = reading();
  captured.communicators[0].found.has_graphs = true;
  history.on_reading(captured);
  enter("cuGraphLaunch");
  EXPECT_EQ(last().idle_ns, 0);
}

TEST(History, TransfersFromBeforeTheLastCallAreUnknown) {
  FakeRank rank;
  rank.init();
  Reading idle = rank.reading();
  idle.communicators[0].found.transfers.emplace();
  rank.history.on_reading(idle);
  EXPECT_TRUE(rank.last().transfers);
  rank.all_reduce();
  EXPECT_FALSE(rank.last().transfers);
}

}  // namespace
}  // namespace gputrace::nccl
