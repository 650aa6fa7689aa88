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
    std::uint64_t* completed;
  };

  std::optional<GpuWork> read(int version) {
    Build build;
    build.version = version;
    build.layout = {.channels = {0, 1, 2},
                    .fifo_sent = {offsetof(Members, sent), 4},
                    .works_launched = {offsetof(Members, launched), 8, 2},
                    .works_started = {offsetof(Members, started), 8},
                    .works_completed = {offsetof(Members, completed), 8}};
    if (version < release(22)) build.layout.fifo_done = {offsetof(Members, done), 8};
    const host::ProcessMemory memory(getpid());
    return read_kernel_counters({memory, address_of(&members)}, build);
  }

  std::array<std::uint32_t, 2> done{};
  std::array<std::uint64_t, 2> started{};
  std::array<std::uint64_t, 2> completed{};
  Members members{.done = done.data(), .started = started.data(), .completed = completed.data()};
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
  started = completed = {8, 4};
  EXPECT_THAT(read(22602), Optional(FieldsAre(WorkCounter::profiler, 12, 2, false, false)));
  started = {8, 5};
  EXPECT_THAT(read(22602), Optional(FieldsAre(WorkCounter::profiler, 13, 1, true, false)));
  EXPECT_FALSE(read(22605));
  completed = {9, 5};
  EXPECT_FALSE(read(22602));
}

}  // namespace
}  // namespace gputrace::nccl
