#include <algorithm>
#include <map>
#include <tuple>

#include "nccl/communicator_fields.h"

// The proxy thread's active list holds the oldest operation of each connection. An operation has a
// part for each connection that it uses, which is one unless it is a batch of sends or receives.
namespace gputrace::nccl {
namespace {

constexpr std::size_t kMostProxyOperations = 4096;
constexpr std::size_t kMostTransfers = 256;
constexpr std::int64_t kMostParts = 128;
constexpr std::int64_t kNetworkTransport = 2;
constexpr std::int64_t kStateInProgress = 2;
constexpr std::int64_t kProtocolLowLatency = 0;
constexpr std::uint64_t kSlots = 8;

struct Part {
  Object operation;
  Object part;
  Object resources;
};

// The GPU writes a slot's size as it begins a step, before it waits for its own input. The proxy
// puts back -1 once the step is sent.
std::optional<std::int64_t> size_in_slot(const Part& send, const Layout& layout,
                                         std::uint64_t step) {
  const Object fifo = send.resources.follow(layout.send_fifo);
  const auto slot = static_cast<std::uint32_t>(step % kSlots);
  return layout.slot_size ? fifo.element(layout.fifo_slots, slot).get(layout.slot_size)
                          : fifo.get(layout.fifo_slots, slot);
}

// The low-latency protocol moves no tail: each 16-byte line ends with the number of its step.
bool is_filled(const Part& send, const Layout& layout, std::uint64_t step) {
  const auto size = size_in_slot(send, layout, step);
  if (size < 0) return false;
  if (send.operation.get(layout.op_protocol) != kProtocolLowLatency) {
    return send.resources.follow(layout.send_fifo).word(layout.fifo_tail) > step;
  }
  if (size == 0) return true;
  const std::uint64_t slot_bytes = send.resources.word(layout.send_buffer_sizes) / kSlots;
  if (std::cmp_greater(*size, slot_bytes)) return false;
  const std::uint64_t line = (step % kSlots * slot_bytes + *size - 1) / 16;
  const auto flag = send.resources.follow(layout.send_buffers).element({0, 16}, line).get({12, 4});
  return flag == static_cast<std::int32_t>(step + 1);
}

void add_gpu_side(const Part& send, const Layout& layout, Transfer& transfer) {
  if (transfer.transmitted > 0) transfer.gpu_started = true;
  const std::uint64_t base = send.part.word(layout.part_base);
  const auto first = size_in_slot(send, layout, base + transfer.transmitted);
  // From 2.20 to 2.23 the GPU writes no size for a registered buffer.
  if (!first || send.part.word(layout.part_registered) != 0) return;
  // A send's GPU may wait for the proxy to offer it a buffer.
  if (!transfer.gpu_started && (*first != -1 || transfer.posted > 0)) {
    transfer.gpu_started = *first != -1;
  }
  const std::uint64_t slice = std::clamp<std::uint64_t>(send.operation.word(layout.op_slice), 1, 8);
  const std::uint64_t end = std::min(transfer.steps, transfer.done + kSlots);
  std::uint64_t ready = transfer.transmitted;
  while (ready < end && is_filled(send, layout, base + ready)) ready += slice;
  transfer.gpu_ready = ready;
}

// False if the counters make no sense, as when the proxy reused the operation while we read it.
bool add_counters(const Part& at, const Layout& layout, bool sends, Transfer& transfer) {
  transfer.steps = at.part.word(layout.part_steps);
  if (transfer.steps >> 31 != 0) return false;
  // Until the proxy takes it up, an operation has the counters of an earlier one.
  if (at.operation.get(layout.op_state) != kStateInProgress) return true;
  transfer.posted = at.part.word(layout.part_posted);
  transfer.received = sends ? 0 : at.part.word(layout.part_received);
  transfer.transmitted = at.part.word(layout.part_transmitted);
  transfer.done = at.part.word(layout.part_done);
  if (transfer.done > transfer.transmitted || transfer.transmitted > transfer.posted ||
      transfer.received > transfer.posted || transfer.posted > transfer.steps + kSlots) {
    return false;
  }
  if (sends) {
    add_gpu_side(at, layout, transfer);
  } else if (transfer.done > 0) {
    transfer.gpu_started = true;
  }
  return true;
}

void add_operation(const Object& operation, const Layout& layout, bool counted,
                   Transfer& transfer) {
  const std::uint64_t count = operation.word(layout.op_count);
  if (count % 2 == 1) {
    transfer.operation = transfer.direction == "send" ? "Send" : "Recv";
    return;
  }
  transfer.operation_count = count / 2;
  if (counted) transfer.position = count / 2 + 1;
  const auto function = operation.get(layout.op_function);
  if (function >= 0 && function < std::ssize(kCountedOperations)) {
    transfer.operation = kCountedOperations[*function];
  }
}

class TransferSums {
 public:
  void add(const Transfer& part) {
    const std::tuple key(part.operation_count, part.direction, part.peer);
    const auto [entry, is_new] = sums_.try_emplace(key, part);
    if (is_new) return;
    Transfer& sum = entry->second;
    sum.steps += part.steps;
    sum.posted += part.posted;
    sum.received += part.received;
    sum.transmitted += part.transmitted;
    sum.done += part.done;
    sum.gpu_ready = sum.gpu_ready && part.gpu_ready
                        ? std::optional(*sum.gpu_ready + *part.gpu_ready)
                        : std::nullopt;
    // One channel shows that the GPU has begun; it takes all to show that it has not.
    if (sum.gpu_started != true && part.gpu_started != false) sum.gpu_started = part.gpu_started;
  }

  std::vector<Transfer> oldest_first() const {
    std::vector<Transfer> transfers;
    for (const auto& entry : sums_) {
      if (transfers.size() < kMostTransfers) transfers.push_back(entry.second);
    }
    return transfers;
  }

 private:
  std::map<std::tuple<std::optional<std::uint64_t>, std::string, std::optional<int>>, Transfer>
      sums_;
};

bool add_part(const Object& communicator, const Layout& layout, const Object& operation,
              const Object& part, bool counted, TransferSums& sums) {
  const Object connection = part.follow(layout.part_connection);
  const auto transport = connection.get(layout.connection_transport);
  if (transport != kNetworkTransport) return transport.has_value();
  const bool sends = connection.word(layout.connection_sends) != 0;
  const Object resources = connection.follow(layout.connection_resources);
  const auto rank = resources.get(sends ? layout.send_rank : layout.recv_rank);
  const auto peer = resources.get(sends ? layout.send_peer : layout.recv_peer);
  if (!rank || !plausible_rank(peer.value_or(-1), communicator.get(layout.size).value_or(0))) {
    return false;
  }
  // With PXN a proxy also sends for the other GPUs of its host.
  if (rank != communicator.get(layout.rank)) return true;

  Transfer transfer{.direction = sends ? "send" : "recv", .peer = *peer};
  add_operation(operation, layout, counted, transfer);
  if (!add_counters({operation, part, resources}, layout, sends, transfer)) return false;
  if (transfer.done < transfer.steps) sums.add(transfer);
  return true;
}

}  // namespace

std::optional<std::vector<Transfer>> read_transfers(const Object& communicator,
                                                    const Layout& layout,
                                                    std::optional<std::uint64_t> total) {
  const Object shared = communicator.follow(layout.shared);
  const Object holder = layout.own_active ? communicator : communicator.follow(layout.proxy);
  const Member active = layout.own_active ? layout.own_active : layout.proxy_active;
  if (!holder.get(active) || !layout.part_done || shared.get(layout.shared_users) > 1) return {};
  // The proxy numbers collectives by a counter of its own, which can skip some and count replays.
  const auto numbered =
      layout.shared ? shared.get(layout.shared_collectives) : communicator.get(layout.collectives);
  const bool counted = total && numbered && std::cmp_equal(*numbered, *total);

  TransferSums sums;
  std::size_t seen = 0;
  for (Object operation = holder.follow(active); operation;
       operation = operation.follow(layout.op_next)) {
    const auto parts = operation.get(layout.op_part_count);
    if (parts < 1 || parts > std::min<std::int64_t>(layout.op_parts.elements, kMostParts))
      return {};
    for (std::int64_t index = 0; index < *parts; ++index) {
      const Object part = operation.element(layout.op_parts, index);
      if (++seen > kMostProxyOperations ||
          !add_part(communicator, layout, operation, part, counted, sums)) {
        return std::nullopt;
      }
    }
  }
  return sums.oldest_first();
}

}  // namespace gputrace::nccl
