#include <algorithm>
#include <map>
#include <tuple>

#include "nccl/communicator_fields.h"
#include "nccl/proxy.h"

namespace gputrace::nccl {
namespace {

constexpr std::size_t kMostTransfers = 256;
constexpr std::int64_t kProtocolLowLatency = 0;

bool can_read(const Object& object, std::initializer_list<StructMember> members) {
  return std::ranges::all_of(members,
                             [&](StructMember one) { return object.get(one).has_value(); });
}

// The GPU writes a slot's size as it begins a step, before it waits for its own input. The proxy
// puts back -1 once the step is sent.
std::optional<std::int64_t> size_in_slot(const ProxyPart& send, const Layout& layout,
                                         std::uint64_t step) {
  const Object fifo = send.resources.follow(layout.send_fifo);
  const auto slot = static_cast<std::uint32_t>(step % kSlots);
  return layout.slot_size ? fifo.element(layout.fifo_slots, slot).get(layout.slot_size)
                          : fifo.get(layout.fifo_slots, slot);
}

// The low-latency protocol moves no tail: each 16-byte line ends with the number of its step.
std::optional<bool> is_filled(const ProxyPart& send, const Layout& layout, std::uint64_t step) {
  const auto size = size_in_slot(send, layout, step);
  if (!size) return std::nullopt;
  if (size < 0) return false;
  if (send.operation.get(layout.op_protocol) != kProtocolLowLatency) {
    const auto tail = send.resources.follow(layout.send_fifo).get(layout.fifo_tail);
    return tail ? std::optional(std::cmp_greater(*tail, step)) : std::nullopt;
  }
  if (size == 0) return true;
  const std::uint64_t slot_bytes = send.resources.word(layout.send_buffer_sizes) / kSlots;
  if (std::cmp_greater(*size, slot_bytes)) return std::nullopt;
  const std::uint64_t line = (step % kSlots * slot_bytes + *size - 1) / 16;
  const auto flag = send.resources.follow(layout.send_buffers).element({0, 16}, line).get({12, 4});
  return flag ? std::optional(flag == static_cast<std::int32_t>(step + 1)) : std::nullopt;
}

void add_gpu_side(const ProxyPart& send, const Layout& layout, Transfer& transfer) {
  if (transfer.transmitted > 0) transfer.gpu_started = true;
  const std::uint64_t base = send.counters.word(layout.part_base);
  const auto first = size_in_slot(send, layout, base + transfer.transmitted);
  // From 2.20 to 2.23 the GPU writes no size for a registered buffer.
  if (!first || send.counters.word(layout.part_registered) != 0) return;
  // A send's GPU may wait for the proxy to offer it a buffer.
  if (!transfer.gpu_started && (*first != -1 || transfer.posted > 0)) {
    transfer.gpu_started = *first != -1;
  }
  const std::uint64_t slice = std::clamp<std::uint64_t>(send.operation.word(layout.op_slice), 1, 8);
  const std::uint64_t end = std::min(transfer.steps, transfer.done + kSlots);
  std::uint64_t ready = transfer.transmitted;
  for (; ready < end; ready += slice) {
    const auto filled = is_filled(send, layout, base + ready);
    if (!filled) return;
    if (!*filled) break;
  }
  transfer.gpu_ready = ready;
}

// False if the counters make no sense, as when the proxy reused the operation while we read it.
bool add_counters(const ProxyPart& at, const Layout& layout, Transfer& transfer) {
  if (!can_read(at.operation, {layout.op_count, layout.op_protocol}) ||
      !can_read(at.counters, {layout.part_steps, layout.part_base, layout.part_posted,
                              layout.part_received, layout.part_transmitted, layout.part_done})) {
    return false;
  }
  transfer.steps = at.counters.word(layout.part_steps);
  if (transfer.steps >> 31 != 0) return false;
  if (at.state != ProxyPart::State::in_progress) return at.state == ProxyPart::State::queued;
  transfer.posted = at.counters.word(layout.part_posted);
  transfer.received = at.sends ? 0 : at.counters.word(layout.part_received);
  transfer.transmitted = at.counters.word(layout.part_transmitted);
  transfer.done = at.counters.word(layout.part_done);
  if (transfer.done > transfer.transmitted || transfer.transmitted > transfer.posted ||
      transfer.received > transfer.posted || transfer.posted > transfer.steps + kSlots) {
    return false;
  }
  if (at.sends) {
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

  std::optional<std::vector<Transfer>> oldest_first() const {
    if (sums_.size() > kMostTransfers) return std::nullopt;
    std::vector<Transfer> transfers;
    transfers.reserve(sums_.size());
    for (const auto& entry : sums_) transfers.push_back(entry.second);
    return transfers;
  }

 private:
  std::map<std::tuple<std::optional<std::uint64_t>, std::string, std::optional<int>>, Transfer>
      sums_;
};

// Whether data between hosts may be unfinished although the proxy has nothing to do.
bool may_bypass_proxy(const Object& communicator, const Layout& layout) {
  const auto may_be_set = [](const Object& object, StructMember member) {
    return member && object.get(member) != 0;
  };
  return may_be_set(communicator, layout.multi_node_nvlink) ||
         may_be_set(communicator, layout.rma_connected) ||
         may_be_set(communicator, layout.gin_connected) ||
         may_be_set(communicator.follow(layout.shared), layout.shared_gin_connected) ||
         // The proxy takes an operation that has failed off its list.
         may_be_set(communicator.follow(layout.proxy), layout.proxy_result);
}

}  // namespace

std::optional<std::vector<Transfer>> read_transfers(const Object& communicator,
                                                    const Layout& layout,
                                                    std::optional<std::uint64_t> total) {
  const auto use = read_proxy_use(communicator, layout);
  if (!use || use->another_ranks) return std::nullopt;
  // The proxy numbers collectives by a counter of its own, which can skip some and count replays.
  const auto numbered = layout.shared
                            ? communicator.follow(layout.shared).get(layout.shared_collectives)
                            : communicator.get(layout.collectives);
  const bool counted = total && numbered && std::cmp_equal(*numbered, *total);

  TransferSums sums;
  bool has_other_work = false;
  for (const ProxyPart& part : read_proxy_parts(communicator, layout)) {
    if (part.kind == ProxyPart::Kind::unknown) return std::nullopt;
    // With PXN a proxy also sends for the other GPUs of its host.
    if (part.kind == ProxyPart::Kind::other_work || part.rank != communicator.get(layout.rank)) {
      has_other_work = true;
      continue;
    }
    Transfer transfer{.direction = part.sends ? "send" : "recv", .peer = part.peer};
    add_operation(part.operation, layout, counted, transfer);
    if (!add_counters(part, layout, transfer)) return std::nullopt;
    if (transfer.done < transfer.steps) sums.add(transfer);
  }
  auto transfers = sums.oldest_first();
  // An empty list is taken to mean that nothing is under way.
  if (transfers && transfers->empty() &&
      (has_other_work || may_bypass_proxy(communicator, layout))) {
    return std::nullopt;
  }
  return transfers;
}

}  // namespace gputrace::nccl
