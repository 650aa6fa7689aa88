#include "nccl/proxy.h"

#include <algorithm>

#include "nccl/communicator_fields.h"

namespace gputrace::nccl {
namespace {

using Kind = ProxyPart::Kind;
using State = ProxyPart::State;

constexpr std::size_t kMostPartsInAll = 4096;
constexpr std::int64_t kMostParts = 128;
constexpr std::int64_t kMostLocalProxies = 1024;
// From src/include/transport.h and proxy.h of NCCL 2.28. CollNet is transport 3.
constexpr std::int64_t kPeerToPeerTransport = 0;
constexpr std::int64_t kSharedMemoryTransport = 1;
constexpr std::int64_t kNetworkTransport = 2;
constexpr std::int64_t kProfilerTransport = 4;
constexpr std::int64_t kStateReady = 1;
constexpr std::int64_t kStateInProgress = 2;

// Before 2.18 the proxy's state is inside the communicator.
Object proxy_of(const Object& communicator, const Layout& layout) {
  return layout.own_active ? communicator : communicator.follow(layout.proxy);
}

State state_of(const Object& operation, const Layout& layout) {
  const auto state = operation.get(layout.op_state);
  if (state == kStateReady) return State::queued;
  return state == kStateInProgress ? State::in_progress : State::unknown;
}

ProxyPart read_part(const Object& operation, std::int64_t index, const Layout& layout,
                    std::int64_t size) {
  const Object counters = operation.element(layout.op_parts, index);
  const Object connection = counters.follow(layout.part_connection);
  ProxyPart part{Kind::unknown, state_of(operation, layout), operation, counters,
                 connection.follow(layout.connection_resources)};
  const auto transport = connection.get(layout.connection_transport);
  if (transport == kPeerToPeerTransport || transport == kSharedMemoryTransport ||
      transport == kProfilerTransport) {
    part.kind = Kind::other_work;
  }
  // CollNet, which NVLS also uses between hosts, reduces in the switch: it has no peer, and its
  // counters mean other things.
  const auto direction = connection.get(layout.connection_sends);
  if (transport != kNetworkTransport || !direction) return part;
  part.sends = direction != 0;
  const auto rank_in = [&](StructMember of_send, StructMember of_receive) {
    return static_cast<int>(part.resources.get(part.sends ? of_send : of_receive).value_or(-1));
  };
  part.rank = rank_in(layout.send_rank, layout.recv_rank);
  part.peer = rank_in(layout.send_peer, layout.recv_peer);
  if (plausible_rank(part.rank, size) && plausible_rank(part.peer, size)) part.kind = Kind::network;
  return part;
}

}  // namespace

bool has_own_resources(const Object& communicator, const Layout& layout) {
  const Object shared = communicator.follow(layout.shared);
  return !layout.shared || (shared.get(layout.shared_users) == 1 &&
                            shared.word(layout.shared_owner) == communicator.address());
}

// A rank maps the queue of each proxy that makes progress for one of its connections
// (ncclProxyConnect in NCCL's src/proxy.cc, 2.14 to 2.30).
std::optional<ProxyUse> read_proxy_use(const Object& communicator, const Layout& layout) {
  const Object proxy = proxy_of(communicator, layout);
  const StructMember member = layout.own_active ? layout.own_queues : layout.proxy_queues;
  const auto own = communicator.get(layout.local_rank);
  const std::int64_t count = communicator.get(layout.local_size).value_or(0);
  if (!proxy.get(member) || !has_own_resources(communicator, layout) || count > kMostLocalProxies ||
      !plausible_rank(own.value_or(-1), count)) {
    return std::nullopt;
  }
  ProxyUse use;
  const Object queues = proxy.follow(member);
  for (std::int64_t index = 0; queues && index < count; ++index) {
    const auto pool = queues.element(layout.queue, index).get(layout.queue_pool);
    if (!pool) return std::nullopt;
    (index == own ? use.own : use.another_ranks) |= pool != 0;
  }
  return use;
}

// An operation has a part for each connection that it uses, which is one unless it is a batch of
// sends or receives.
std::vector<ProxyPart> read_proxy_parts(const Object& communicator, const Layout& layout) {
  const Object proxy = proxy_of(communicator, layout);
  const StructMember active = layout.own_active ? layout.own_active : layout.proxy_active;
  const std::int64_t size = communicator.get(layout.size).value_or(0);
  std::vector<ProxyPart> parts;
  bool is_whole = proxy.get(active) && layout.part_done;
  for (Object operation = proxy.follow(active); operation && is_whole;
       operation = operation.follow(layout.op_next)) {
    const std::int64_t count = operation.get(layout.op_part_count).value_or(0);
    is_whole = count >= 1 &&
               count <= std::min<std::int64_t>(layout.op_parts.elements, kMostParts) &&
               parts.size() + count <= kMostPartsInAll && operation.get(layout.op_next);
    for (std::int64_t index = 0; is_whole && index < count; ++index) {
      parts.push_back(read_part(operation, index, layout, size));
    }
  }
  if (!is_whole) parts.push_back({Kind::unknown, State::unknown, proxy, proxy, proxy});
  return parts;
}

}  // namespace gputrace::nccl
