#include <algorithm>
#include <array>

#include "nccl/communicator_fields.h"
#include "nccl/gpu_work.h"
#include "nccl/proxy.h"

// Two GPUs of a host that cannot reach each other's memory pass data through eight slots in the
// host's (src/transport/shm.cc, and prims_*.h in src/device). The receiver counts the steps that it
// has taken in `head`. The sender counts those that it has written in `tail` or, with the
// low-latency protocols, numbers each line that it writes.
namespace gputrace::nccl {
namespace {

constexpr std::uint64_t kCountersPage = 4096;
constexpr std::size_t kMostSharingRanks = 64;
constexpr std::size_t kMostSharedConnections = 1024;
// Where the first line of a slot has its number, in LL's buffer and in LL128's, which follows it.
constexpr std::array<StructMember, 2> kLineNumbers{{{4, 4}, {120, 4}}};
// Each peer has two connectors in each direction.
constexpr int kForCollectives = 0;
constexpr int kForSendsAndReceives = 1;

struct Steps {
  std::uint64_t taken = 0;
  std::uint64_t waiting = 0;
};

// Of the steps from `taken` on, how many one protocol's lines show to be written.
std::optional<std::uint64_t> count_numbered(const Object& connector, const LoadedCopy& copy,
                                            std::uint32_t protocol, std::uint64_t taken) {
  const StructMember buffers = copy.build.layout.connector_buffers;
  const Object lines(copy.segments, connector.word(buffers, protocol));
  const std::uint64_t bytes = connector.word(buffers, protocol + 1) - lines.address();
  if (bytes == 0 || bytes >> 30 != 0) return std::nullopt;
  const StructMember slots{0, static_cast<std::uint32_t>(bytes / kSlots)};
  std::uint64_t count = 0;
  // A step with nothing to carry writes no line, so a later slot may be the first to show.
  for (std::uint64_t step = taken; step < taken + kSlots; ++step) {
    const auto number = lines.element(slots, step % kSlots).get(kLineNumbers[protocol]);
    if (!number) return std::nullopt;
    if (number != 0 && number == static_cast<std::int32_t>(step + 1)) count = step + 1 - taken;
  }
  return count;
}

std::optional<Steps> read_steps(const Object& connector, const LoadedCopy& copy) {
  const Layout& layout = copy.build.layout;
  const Object head(copy.segments, connector.word(layout.connector_head));
  const Object tail(copy.segments, connector.word(layout.connector_tail));
  // Each end has a segment that begins with a counter's page. In one of them the lines follow.
  const std::uint64_t segment = connector.word(layout.connector_buffers) - kCountersPage;
  if ((head.address() | tail.address()) % kCountersPage != 0 ||
      (segment != head.address() && segment != tail.address())) {
    return std::nullopt;
  }
  // The head is read first, so that it cannot seem to have passed what was written.
  const auto taken = head.get({0, 8});
  const auto written = tail.get({0, 8});
  if (taken < 0 || written < 0 || *written - *taken > std::int64_t{kSlots}) return std::nullopt;
  Steps steps{static_cast<std::uint64_t>(*taken),
              static_cast<std::uint64_t>(std::max<std::int64_t>(*written - *taken, 0))};
  for (std::uint32_t protocol = 0; protocol < kLineNumbers.size(); ++protocol) {
    const auto numbered = count_numbered(connector, copy, protocol, steps.taken);
    if (!numbered) return std::nullopt;
    steps.waiting = std::max(steps.waiting, *numbered);
  }
  return steps;
}

}  // namespace

std::optional<GpuWork> read_shared_memory(const Object& communicator, const LoadedCopy& copy,
                                          std::span<const int> local_ranks) {
  const Layout& layout = copy.build.layout;
  if (local_ranks.size() > kMostSharingRanks || !layout.connector_head ||
      layout.channel_peers.elements > kMostChannels || !has_own_resources(communicator, layout)) {
    return std::nullopt;
  }
  GpuWork work{.counter = WorkCounter::shared_memory};
  std::size_t connections = 0;
  for (std::uint32_t channel = 0; channel < layout.channel_peers.elements; ++channel) {
    const Object peers = communicator.follow(layout.shared).follow(layout.channel_peers, channel);
    std::array<bool, 2> connects{};  // by whether it sends
    for (std::size_t index = 0; peers && index < 2 * local_ranks.size(); ++index) {
      const bool sends = index % 2 == 1;
      const auto connector = [&](int use) {
        return peers.element(layout.channel_peer, local_ranks[index / 2])
            .element(sends ? layout.peer_sends : layout.peer_receives, use);
      };
      work.misses_sends_and_receives |=
          connector(kForSendsAndReceives).get(layout.connector_transport) != 0;
      const auto way = connector(kForCollectives).get(layout.connector_transport);
      if (way == 0) continue;
      if (!way || !copy.build.shared_memory_transport.holds(*way - copy.bias) ||
          ++connections > kMostSharedConnections)
        return std::nullopt;
      const auto steps = read_steps(connector(kForCollectives), copy);
      if (!steps) return std::nullopt;
      connects[sends ? 1 : 0] = true;
      if (sends && steps->waiting > 0) work.started = true;
      if (sends) continue;
      work.taken += steps->taken;
      work.waiting += steps->waiting;
    }
    if (connects[0] != connects[1]) return std::nullopt;
  }
  // A GPU that runs a collective takes what is there, unless it has no room to pass it on.
  if (work.waiting > 0 && !work.started) work.started = false;
  return connections > 0 ? std::optional(work) : std::nullopt;
}

}  // namespace gputrace::nccl
