#include <gmock/gmock.h>

#include "nccl_memory/recording.h"

// Real NCCL's memory, against the calls that each rank made and what CUDA's events said of them.
namespace gputrace::nccl {
namespace {

using RecordedCall = RecordedRank::Call;

class Recorded : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto opened = Recording::open(GPUTRACE_SOURCE_DIR "/tests/data/nccl/" + GetParam() + ".gz");
    ASSERT_TRUE(opened) << opened.error().message;
    recording = std::move(*opened);
    ASSERT_GE(recording.ranks.size(), 9);
  }

  void for_each_rank(const auto& check) const {
    for (const RecordedRank& rank : recording.ranks) {
      SCOPED_TRACE(fmt::format("{}, rank {}", rank.hang, rank.rank));
      const std::optional<Communicator> found = rank.read(recording.build);
      ASSERT_TRUE(found);
      check(rank, found.value_or(Communicator()));
    }
  }

  static std::vector<RecordedCall> collectives(const RecordedRank& rank) {
    std::vector<RecordedCall> calls = rank.calls;
    std::erase_if(calls, [](const RecordedCall& call) { return call.function == "Exchange"; });
    return calls;
  }

  static bool has_call(const RecordedRank& rank, std::string_view state) {
    return std::ranges::count(rank.calls, state, &RecordedCall::state) > 0;
  }

  Recording recording;
};

TEST_P(Recorded, EachRankIsKnownWithWhatItLaunched) {
  std::set<std::optional<std::string>> ids;
  for_each_rank([&](const RecordedRank& rank, const Communicator& found) {
    ids.insert(found.id);
    EXPECT_EQ(found.rank, rank.rank);
    EXPECT_EQ(found.size, 3);
    EXPECT_EQ(found.state, CommunicatorState::ready);
    EXPECT_EQ(found.launched_total, collectives(rank).size());
    if (recording.build.version < release(26)) return;
    std::map<std::string, std::uint64_t> counts;
    for (const RecordedCall& call : collectives(rank)) ++counts[call.function];
    EXPECT_EQ(found.launched, counts);
  });
  EXPECT_THAT(ids, testing::ElementsAre(testing::Ne(std::nullopt)));
}

TEST_P(Recorded, TheLastOperationsAreTheOnesThatWereCalled) {
  const std::map<int, std::pair<std::string, int>> types{
      {2, {"int32", 4}}, {6, {"float16", 2}}, {7, {"float32", 4}}};
  for_each_rank([&](const RecordedRank& rank, const Communicator& found) {
    const std::vector<RecordedCall> calls = collectives(rank);
    if (recording.build.version >= release(23) && rank.calls.back().function != "Exchange")
      EXPECT_THAT(found.operations, Contains(testing::Field(&Operation::position, calls.size())));
    for (const Operation& operation : found.operations) {
      if (!operation.position) continue;
      const RecordedCall& call = calls.at(*operation.position - 1);
      const auto& [type, width] = types.at(call.arguments[1]);
      EXPECT_EQ(operation.operation, call.function);
      EXPECT_EQ(operation.bytes, call.arguments[0] * width);
      EXPECT_EQ(operation.datatype.value_or(type), type);
    }
  });
}

TEST_P(Recorded, AGpuHasBegunOnlyIfItsEventSaysSo) {
  for_each_rank([&](const RecordedRank& rank, const Communicator& found) {
    const bool has_begun = has_call(rank, "reached");
    if (found.gpu_work) EXPECT_EQ(found.gpu_work->started.value_or(has_begun), has_begun);
    ASSERT_TRUE(found.transfers);
    const std::vector<Transfer> transfers = found.transfers.value_or(std::vector<Transfer>());
    if (!has_begun) EXPECT_EQ(std::ranges::count(transfers, true, &Transfer::gpu_started), 0);
    if (!has_begun && !has_call(rank, "queued")) EXPECT_THAT(transfers, testing::IsEmpty());
  });
}

// In an all-reduce of any size, whatever the recording has must single out the GPU that is held up.
TEST_P(Recorded, TheGpuThatHasNotBegunShows) {
  std::map<std::string, std::map<std::uint64_t, std::set<int>>> by_waiting;
  for_each_rank([&](const RecordedRank& rank, const Communicator& found) {
    if (rank.hang != "large" && rank.hang != "small" && rank.hang != "barrier") return;
    const bool is_held_up = !has_call(rank, "reached");
    if (GetParam().starts_with("sockets")) {
      const auto transfers = found.transfers.value_or(std::vector<Transfer>());
      if (is_held_up) EXPECT_GT(std::ranges::count(transfers, false, &Transfer::gpu_started), 0);
    }
    const bool has_counter = GetParam().starts_with("shm") || GetParam().ends_with("counters") ||
                             recording.build.version <= release(26) + 2;
    ASSERT_EQ(found.gpu_work.has_value(), has_counter);
    const GpuWork work = found.gpu_work.value_or(GpuWork());
    if (work.counter == WorkCounter::shared_memory) {
      // This one is a tree, whose leaf must send first. So nothing waits for it.
      const bool is_at_leaf = GetParam() == "shm-2.30.7" && rank.hang == "small";
      EXPECT_EQ(work.started == false, is_held_up && !is_at_leaf);
    } else if (has_counter) {
      by_waiting[rank.hang][work.waiting].insert(is_held_up ? 1 : 0);
    }
  });
  for (const auto& [hang, held_up] : by_waiting) {
    EXPECT_EQ(held_up.rbegin()->second, std::set{1}) << hang;
  }
}

// As before 2.21, whose table of peers is the same.
TEST(RecordedWithoutMagicWords, EachRankIsKnownByItsPeers) {
  auto recording =
      Recording::open(GPUTRACE_SOURCE_DIR "/tests/data/nccl/sockets-2.21.5.gz").value();
  Layout& layout = recording.build.layout;
  layout.start_magic = layout.end_magic = {};
  ASSERT_TRUE(is_recognisable(layout));
  ASSERT_GE(recording.ranks.size(), 9);
  for (const RecordedRank& rank : recording.ranks) {
    EXPECT_EQ(rank.read(recording.build).value_or(Communicator()).rank, rank.rank) << rank.hang;
  }
}

INSTANTIATE_TEST_SUITE_P(Nccl, Recorded,
                         testing::Values("p2p-2.30.7", "p2p-2.32.7-counters", "shm-2.30.7",
                                         "shm-2.32.7", "sockets-2.26.2", "sockets-2.21.5",
                                         "sockets-2.32.7"));

}  // namespace
}  // namespace gputrace::nccl
