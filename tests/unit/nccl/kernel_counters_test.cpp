#include <gmock/gmock.h>

#include "nccl/gpu_work.h"
#include "unit/nccl/fake_job.h"

namespace gputrace::nccl {
namespace {

using testing::FieldsAre;
using testing::Optional;

// Two channels, with the members that NCCL 2.21 and 2.26.2 have for them.
class KernelCounters : public testing::Test {
 protected:
  struct Members {
    std::uint32_t sent = 0;
    std::uint32_t* done;
    std::array<std::uint64_t, 2> launched{};
    std::uint64_t* started;
  };

  std::optional<GpuWork> read(int version) {
    Build build;
    build.version = version;
    build.layout = {.channels = {0, 1, 2},
                    .fifo_sent = {offsetof(Members, sent), 4},
                    .works_launched = {offsetof(Members, launched), 8, 2},
                    .works_started = {offsetof(Members, started), 8}};
    if (version < release(22)) build.layout.fifo_done = {offsetof(Members, done), 8};
    const host::ProcessMemory memory(getpid());
    return read_kernel_counters({memory, address_of(&members)}, build);
  }

  std::array<std::uint32_t, 2> done{};
  std::array<std::uint64_t, 2> started{};
  Members members{.done = done.data(), .started = started.data()};
};

TEST_F(KernelCounters, TheFifoGoesByItsFurthestChannelAndWraps) {
  members.sent = 40;
  done = {37, 12};
  EXPECT_THAT(read(22105), Optional(FieldsAre(WorkCounter::work_fifo, 37, 3, std::nullopt, false)));
  members.sent = 2;
  done = {UINT32_MAX - 8, UINT32_MAX};
  EXPECT_EQ(read(22105).value().waiting, 3);
  done = {3, 4};
  EXPECT_FALSE(read(22105)) << "the GPU cannot be ahead of the host";
  members.done = nullptr;
  EXPECT_FALSE(read(22105));
}

TEST_F(KernelCounters, TheProfilersAreReadOnlyInTheReleaseThatAlwaysWritesThem) {
  members.launched = {9, 5};
  started = {8, 4};
  EXPECT_THAT(read(22602), Optional(FieldsAre(WorkCounter::profiler, 12, 2, std::nullopt, false)));
  EXPECT_FALSE(read(22605));
  members.started = nullptr;
  EXPECT_FALSE(read(22602));
}

TEST(ProgressCounters, AreBelievedOnlyWhereTheyFitTheLaunchesAndTheirOwnTimes) {
  struct Block {
    std::array<std::uint64_t, 16> completed{0, 0, 2, 0, 7}, times{0, 0, 5, 0, 9};
    std::array<std::uint64_t, 2> active{};
  } block;
  const struct {
    Block* block;
    std::array<std::uint64_t, 5> launched{0, 0, 3, 0, 8};
  } members{&block};
  Build build;
  build.layout = {.sequence = {8, 8, 5},
                  .progress = {0, 8},
                  .progress_completed = {0, 8, 16},
                  .progress_times = {offsetof(Block, times), 8, 16},
                  .progress_active = {offsetof(Block, active), 8, 2}};
  const auto read = [&](auto change) {
    block = {};
    change();
    const host::ProcessMemory memory(getpid());
    return read_kernel_counters({memory, address_of(&members)}, build);
  };
  EXPECT_THAT(read([] {}),
              Optional(FieldsAre(WorkCounter::progress_counters, 9, 2, std::nullopt, false)));
  EXPECT_THAT(read([&] { block.active[1] = 1 << 4; }),
              Optional(FieldsAre(WorkCounter::progress_counters, 10, 1, true, false)));
  EXPECT_FALSE(read([&] { block.active[0] = 1 << 16; }));
  EXPECT_FALSE(read([&] { block.completed[4] = 9; }));
  EXPECT_FALSE(read([&] { block.times[0] = 1; }));
}

}  // namespace
}  // namespace gputrace::nccl
