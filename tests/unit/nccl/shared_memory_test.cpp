#include <gmock/gmock.h>

#include "nccl/gpu_work.h"
#include "target/pinned_segments.h"
#include "unit/nccl/fake_job.h"

namespace gputrace::nccl {
namespace {

// Rank 1 in a ring of three on one channel. recordings_test.cpp has real ones; this damages them.
class SharedMemory : public testing::Test {
 protected:
  struct alignas(4096) Segment {
    std::uint64_t counter = 0;
    alignas(4096) std::array<std::array<std::uint32_t, 4>, 8> lines{};
    std::array<std::array<std::uint64_t, 16>, 8> long_lines{};
  };
  struct Connector {
    const char* transport = nullptr;
    std::array<const void*, 3> buffers{};
    const Segment* head = nullptr;
    const Segment* tail = nullptr;
  };
  struct Peer {
    std::array<Connector, 2> sends, receives;
  };
  struct Connection {
    Segment head, tail;
  };

  SharedMemory() {
    build.shared_memory_transport = {address_of(&transport), 1};
    build.layout = {.shared = {0, 8},
                    .shared_owner = {0, 8},
                    .shared_users = {8, 4},
                    .channel_peers = {16, 8},
                    .channel_peer = {0, sizeof(Peer)},
                    .peer_sends = {offsetof(Peer, sends), sizeof(Connector), 2},
                    .peer_receives = {offsetof(Peer, receives), sizeof(Connector), 2},
                    .connector_transport = {0, 8},
                    .connector_buffers = {offsetof(Connector, buffers), 8, 3},
                    .connector_head = {offsetof(Connector, head), 8},
                    .connector_tail = {offsetof(Connector, tail), 8}};
    connect(peers[0].receives[0], in);
    connect(peers[2].sends[0], out);
  }

  void connect(Connector& connector, Connection& on) const {
    on.head.counter = on.tail.counter = 100;
    connector = {&transport,
                 {&on.tail.lines, &on.tail.long_lines, on.tail.long_lines.end()},
                 &on.head,
                 &on.tail};
  }

  std::optional<GpuWork> read() const {
    const host::ProcessMemory process(getpid());
    const PagedMemory memory(process, {}, 100);
    return read_shared_memory({memory, address_of(communicator.data())}, {memory, memory, build, 0},
                              std::array{0, 1, 2});
  }

  const char transport = 0;
  Build build;
  Connection in, out;
  std::array<Peer, 3> peers{};
  // It is its own shared resources.
  std::array<std::uint64_t, 3> communicator{address_of(&communicator), 1, address_of(&peers)};
};

TEST_F(SharedMemory, AGpuWithDataWaitingHasNotBegunUnlessItsOwnWaitsToo) {
  EXPECT_EQ(read().value().started, std::nullopt);
  in.tail.counter = 104;
  EXPECT_THAT(read().value(), testing::FieldsAre(WorkCounter::shared_memory, 100, 4, false, false));
  out.tail.counter = 108;
  EXPECT_EQ(read().value().started, true);
}

TEST_F(SharedMemory, LowLatencyStepsShowInTheirLinesAndOldLinesDoNot) {
  in.tail.counter = 40;
  for (std::uint32_t step = 92; step < 100; ++step) in.tail.lines[step % 8][1] = step + 1;
  EXPECT_EQ(read().value().waiting, 0);
  in.tail.lines[102 % 8][1] = 103;
  EXPECT_EQ(read().value().waiting, 3);
  in.tail.long_lines[104 % 8].back() = 105;
  EXPECT_EQ(read().value().waiting, 5);
}

TEST_F(SharedMemory, NothingIsSaidOfARankWithAConnectionThatCannotBeSeen) {
  peers[2].sends[1].transport = "for sends";
  EXPECT_TRUE(read().value().misses_sends_and_receives);
  peers[2].sends[0].transport = "peer-to-peer";
  EXPECT_FALSE(read());
  peers[2].sends[0].transport = nullptr;
  EXPECT_FALSE(read()) << "the ring goes on over the network";
  connect(peers[2].sends[0], out);
  out.tail.counter = 109;
  EXPECT_FALSE(read()) << "there are only eight slots";
  connect(peers[2].sends[0], out);
  peers[2].sends[0].buffers[0] = &in.tail.lines;
  EXPECT_FALSE(read()) << "those lines are in neither of its segments";
}

TEST_F(SharedMemory, OfADevicesMappingsOnlyTheControlDevicesSegmentsAreRead) {
  constexpr std::uint64_t kGranule = 2 << 20;
  const std::uint64_t start = address_of(&in) / kGranule * kGranule;
  host::Mapping mapping{start, start + 2 * kGranule, 0, 1, true, true, false,
                        true,  "/dev/nvidiactl"};
  const auto is_read = [&] {
    const host::ProcessMemory process(getpid());
    const PagedMemory memory(process, {&mapping, 1}, 100);
    const target::PinnedSegments segments(memory, {&mapping, 1}, getpid());
    return segments.read<std::uint64_t>(address_of(&in.head)) == 100U;
  };
  EXPECT_TRUE(is_read());
  mapping.end -= 4096;
  EXPECT_FALSE(is_read());
  mapping.end += 4096;
  for (const char* path : {"/dev/nvidia0", "/dev/nvidia-uvm"}) {
    mapping.path = path;
    EXPECT_FALSE(is_read()) << path;
  }
}

}  // namespace
}  // namespace gputrace::nccl
