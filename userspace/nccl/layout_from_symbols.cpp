#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/text.h"
#include "binary/member_uses.h"
#include "nccl/layout.h"

// A library without debug information still names its functions, and their code shows which members
// of their arguments they use. Each rule here picks a member by the part that it plays in NCCL's
// source. One that is placed by its distance from another must be used there, at its width, or be
// one that the reader checks. scripts/check-nccl-wheels holds all of it against debug information.
namespace gputrace::nccl {
namespace {

using binary::MemberUses;
using Places = std::set<std::int64_t>;

constexpr std::uint64_t kLongestFollowed = 32 << 10;
constexpr std::size_t kMostPieces = 8;

constexpr auto kFunctions = std::to_array<std::string_view>({"commFree",
                                                             "hostStreamPlanTask",
                                                             "ncclCommDestroy",
                                                             "ncclCommFinalize",
                                                             "ncclCommGetAsyncError",
                                                             "ncclCommInitRankFunc",
                                                             "ncclGinConnectOnce",
                                                             "ncclGroupCommJoin",
                                                             "ncclMnnvlCheck",
                                                             "ncclProfilerStartTaskEvents",
                                                             "ncclProgressCounterMonitorInit",
                                                             "ncclProxyConnect",
                                                             "ncclProxyCreate",
                                                             "ncclProxyOpToArgs",
                                                             "ncclProxyProgress",
                                                             "ncclProxyStart",
                                                             "ncclRmaProxyConnectOnce",
                                                             "ncclTransportP2pConnect",
                                                             "progressCounterMonitorLoop",
                                                             "reclaimPlan",
                                                             "recvProxyProgress",
                                                             "sendProxyProgress",
                                                             "shmSendConnect",
                                                             "uploadProxyOps"});

// Whatever the types of its parameters.
bool is_symbol_of(std::string_view symbol, std::string_view function) {
  if (!symbol.starts_with("_Z")) return symbol.substr(0, symbol.find('.')) == function;
  symbol.remove_prefix(symbol.starts_with("_ZL") ? 3 : 2);
  return symbol.size() > 2 &&
         symbol.substr(1, function.size() + 1).find(function) != std::string_view::npos &&
         symbol.starts_with(fmt::format("{}{}", function.size(), function));
}

class Functions {
 public:
  using Arguments = std::vector<MemberUses>;

  Functions(const binary::ElfFile& elf, int version_code) : version(version_code) {
    std::map<std::string_view, binary::Pieces> pieces;
    std::set<std::pair<std::string_view, std::uint64_t>> entries;
    elf.for_each_symbol([&](const binary::Symbol& symbol) {
      if (!symbol.is_function || symbol.size > kLongestFollowed) return;
      for (const std::string_view name : kFunctions) {
        if (!is_symbol_of(symbol.name, name) || pieces[name].size() == kMostPieces) continue;
        pieces[name][symbol.address] = elf.bytes_at(symbol.address, symbol.size);
        // What a compiler has split off a function has a dot, and may take other arguments.
        if (!contains(symbol.name, ".")) entries.emplace(name, symbol.address);
      }
    });
    for (const auto& [name, address] : entries) {
      found_[name][address] = binary::uses_of_arguments(pieces[name], address);
    }
  }

  // By address. Each transport has functions of the same names.
  const std::map<std::uint64_t, Arguments>& all(std::string_view name) { return found_[name]; }

  const MemberUses& argument(std::string_view name, std::size_t index = 0) {
    return all(name).size() == 1 ? all(name).begin()->second[index] : none_;
  }

  int version;

 private:
  std::map<std::string_view, std::map<std::uint64_t, Arguments>> found_;
  MemberUses none_;
};

template <typename Test>
Places offsets_where(const MemberUses& object, Test test) {
  Places offsets;
  for (const MemberUses::Use& use : object.uses) {
    if (test(use)) offsets.insert(use.offset);
  }
  return offsets;
}

Places reads(const MemberUses& object, int bytes) {
  return offsets_where(object, [&](const auto& use) { return use.bytes == bytes && !use.stores; });
}

Places writes(const MemberUses& object, int bytes) {
  return offsets_where(object, [&](const auto& use) { return use.bytes == bytes && use.stores; });
}

// The pointers to what passes the test.
template <typename Test>
Places pointers(const MemberUses& object, Test test) {
  Places offsets;
  for (const auto& [offset, target] : object.behind) {
    if (test(target)) offsets.insert(offset);
  }
  return offsets;
}

bool is_used(const MemberUses& object) {
  return !object.uses.empty();
}

Places between(const Places& offsets, std::int64_t after, std::int64_t before = kFarthestMember) {
  if (after >= before) return {};
  return {offsets.upper_bound(after), offsets.lower_bound(before)};
}

StructMember at(std::int64_t offset, std::uint32_t size) {
  if (offset < 0 || offset >= kFarthestMember) return {};
  return {static_cast<std::uint32_t>(offset), size};
}

StructMember first(const Places& offsets, std::uint32_t size) {
  return offsets.empty() ? StructMember() : at(*offsets.begin(), size);
}

StructMember last(const Places& offsets, std::uint32_t size) {
  return offsets.empty() ? StructMember() : at(*offsets.rbegin(), size);
}

StructMember only(const Places& offsets, std::uint32_t size) {
  return offsets.size() == 1 ? first(offsets, size) : StructMember();
}

StructMember beside(StructMember other, int distance, std::uint32_t size) {
  return other ? at(std::int64_t{other.offset} + distance, size) : StructMember();
}

StructMember if_used(const MemberUses& object, StructMember member) {
  return object.has(member.offset, static_cast<int>(member.size)) ? member : StructMember();
}

// The size of the elements of an array, by the one stride that no integer has.
StructMember element_of(const MemberUses& array) {
  const StructMember stride = only(between(array.strides, 8), 1);
  return {0, stride.offset};
}

bool all_known(std::initializer_list<StructMember> members) {
  return std::ranges::all_of(members, [](StructMember member) { return member.size != 0; });
}

void find_state(Functions& code, Layout& layout) {
  const MemberUses& polled = code.argument("ncclCommGetAsyncError");
  layout.async_result = first(between(reads(polled, 4), layout.size.offset), 4);
  layout.proxy = first(between(pointers(polled, is_used), layout.size.offset), 8);
  layout.proxy_result = if_used(code.argument("ncclProxyProgress"),
                                only(reads(polled.through(layout.proxy.offset), 4), 4));
  layout.destroy_flag = only(writes(code.argument("ncclCommDestroy"), 4), 4);

  const MemberUses& finalized = code.argument("ncclCommFinalize");
  layout.finalize_called = only(writes(finalized, 1), 1);
  layout.blocking = only(between(reads(finalized, 4), layout.async_result.offset), 4);
  for (const auto& [offset, made] : code.argument("ncclCommInitRankFunc").behind) {
    if (const StructMember state = if_used(made, beside(layout.finalize_called, -4, 4))) {
      layout.init_state = state;
    }
  }

  const MemberUses& reclaiming = code.argument("reclaimPlan");
  layout.shared = only(between(pointers(reclaiming, is_used), 0, layout.rank.offset), 8);
  layout.graph_plans = only(writes(reclaiming, 4), 4);
  if (!layout.shared) return;
  layout.shared_users = {0, 4};
  layout.shared_owner = {8, 8};
  layout.shared_collectives =
      last(writes(code.argument("uploadProxyOps").through(layout.shared.offset), 8), 8);
}

void find_local_ranks(Functions& code, Layout& layout) {
  const MemberUses& connecting = code.argument("ncclProxyConnect");
  layout.local_rank = only(between(reads(connecting, 4), layout.cuda_device.offset), 4);
  layout.local_size = if_used(code.argument("ncclProxyCreate"), beside(layout.local_rank, 4, 4));
  const auto has_hashes = [](const MemberUses& peer) { return peer.has(16, 8) && peer.has(24, 8); };
  const StructMember peers = only(pointers(connecting, has_hashes), 8);
  const StructMember peer = element_of(connecting.through(peers.offset));
  if (!all_known({peers, peer})) return;
  layout.peers = peers;
  layout.peer = peer;
  layout.peer_host = {16, 8};
  layout.peer_process = {24, 8};
}

bool find_operations(Functions& code, Layout& layout) {
  // The profiler is told each collective's function, count, root and type.
  const MemberUses& plan = code.argument("ncclProfilerStartTaskEvents");
  const auto is_collective = [](const MemberUses& task) {
    return task.has(8, 4) && task.has(32, 8) && task.has(40, 4) && task.has(44, 4);
  };
  layout.plan_first_task = only(pointers(plan, is_collective), 8);
  layout.plan_last_task = beside(layout.plan_first_task, 8, 8);
  layout.plan_communicator = if_used(plan, {16, 8});
  layout.plan_captured = first(reads(code.argument("reclaimPlan", 1), 1), 1);
  layout.plan_next = layout.task_next = {0, 8};
  layout.task_function = {8, 4};
  layout.task_count = {32, 8};
  layout.task_root = {40, 4};
  layout.task_datatype = {44, 4};
  layout.task_reduction = {48, 4};

  // A plan that has been launched goes back to one pool, and its collectives to another.
  const MemberUses& reclaiming = code.argument("reclaimPlan");
  const auto pool_of = [&](const MemberUses& freed) {
    return first(offsets_where(reclaiming, [&](const auto& use) { return use.stored == &freed; }),
                 8);
  };
  const MemberUses& reclaimed = code.argument("reclaimPlan", 1);
  layout.free_plans = pool_of(reclaimed);
  layout.free_tasks = pool_of(reclaimed.through(layout.plan_first_task.offset));
  layout.group_link = only(between(reads(code.argument("ncclGroupCommJoin"), 8),
                                   layout.free_plans.offset, layout.graph_plans.offset),
                           8);
  // The queue of launched plans comes just before the configuration.
  const StructMember queue = beside(layout.blocking, -40, 8);
  const MemberUses& queuing = code.argument("hostStreamPlanTask");
  layout.launched_plans = queuing.has(queue.offset, 0) ? queue : if_used(queuing, queue);
  return all_known({layout.plan_first_task, layout.plan_communicator, layout.plan_captured,
                    layout.free_plans, layout.free_tasks, layout.launched_plans,
                    layout.group_link});
}

// An operation begins with its parts, and goes on with the function that advances it.
bool find_proxy_list(Functions& code, Layout& layout) {
  const MemberUses& proxy = code.argument("ncclProxyProgress");
  layout.proxy_active = only(
      pointers(proxy,
               [](const auto& to) { return writes(to, 8).size() == 1 && to.behind.size() > 1; }),
      8);
  const MemberUses& operation = proxy.through(layout.proxy_active.offset);
  const StructMember advance = first(reads(operation, 8), 8);
  layout.op_next = only(writes(operation, 8), 8);
  layout.op_state = first(reads(operation, 4), 4);

  const MemberUses& filled = code.argument("ncclProxyOpToArgs", 1);
  layout.op_part_count = if_used(filled, beside(advance, 8, 4));
  layout.op_count = if_used(filled, beside(advance, 24, 8));
  layout.op_slice = if_used(filled, beside(advance, 32, 4));
  layout.op_parts = element_of(filled);
  if (!layout.op_parts || advance.offset % layout.op_parts.size != 0) return false;
  layout.op_parts.elements = advance.offset / layout.op_parts.size;

  const MemberUses& started = code.argument("ncclProxyStart").through(layout.proxy.offset);
  layout.proxy_queues = only(pointers(started, is_used), 8);
  const MemberUses& queue = started.through(layout.proxy_queues.offset);
  layout.queue_pool = only(pointers(queue, is_used), 8);
  // A loop that steps a pointer shows no stride, but it uses the last member.
  layout.queue = element_of(queue);
  if (!layout.queue) layout.queue = {0, beside(last(reads(queue, 4), 4), 4, 4).offset};
  return all_known({layout.proxy_active, layout.op_next, layout.op_state, layout.op_part_count,
                    layout.op_count, layout.op_slice, layout.queue_pool, layout.queue,
                    layout.local_size, layout.proxy_result, layout.shared});
}

struct NetworkEnd {
  const MemberUses* operation;
  StructMember resources, fifo;

  const MemberUses& connection() const { return operation->through(0).through(resources.offset); }
};

// Of the transports' functions, the network's uses a rank and asks how the NIC reaches the GPU.
// Both lie at these distances from the pointer to its FIFO only while nothing is put between them.
std::optional<NetworkEnd> find_network(Functions& code, std::string_view function, int to_rank,
                                       int to_gdr) {
  std::vector<NetworkEnd> found;
  for (const auto& [address, arguments] : code.all(function)) {
    NetworkEnd end{&arguments[1], only(pointers(arguments[1].through(0), is_used), 8)};
    end.fifo = only(pointers(end.connection(), [](const auto& to) { return !!element_of(to); }), 8);
    const auto uses = [&](int distance) {
      return if_used(end.connection(), beside(end.fifo, distance, 4));
    };
    if (uses(to_rank) && uses(to_gdr)) found.push_back(end);
  }
  return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

// base, posted, received, flushed, transmitted, done: a send leaves the middle two alone.
StructMember find_counters(const MemberUses& send, const MemberUses& receive) {
  const Places sent = writes(send, 8);
  Places bases = sent;
  std::erase_if(bases, [&](std::int64_t base) {
    return !sent.contains(base + 8) || send.has(base + 16, 8) || send.has(base + 24, 8) ||
           !sent.contains(base + 32) || !sent.contains(base + 40) ||
           !writes(receive, 8).contains(base + 16);
  });
  return only(bases, 8);
}

bool find_network_steps(Functions& code, Layout& layout) {
  const auto send = find_network(code, "sendProxyProgress", 8, 24);
  const auto receive = find_network(code, "recvProxyProgress", 16, 28);
  if (!send || !receive) return false;
  const MemberUses& operation = *send->operation;
  layout.op_protocol = only(between(reads(operation, 1), layout.op_count.offset), 1);
  // The parts of one operation are checked to agree on both.
  layout.op_function = last(
      between(reads(code.argument("ncclProxyOpToArgs", 1), 1), 0, layout.op_protocol.offset), 1);
  layout.part_connection = {0, 8};
  layout.part_base = find_counters(operation, *receive->operation);
  layout.part_posted = beside(layout.part_base, 8, 8);
  layout.part_received = beside(layout.part_base, 16, 8);
  layout.part_transmitted = beside(layout.part_base, 32, 8);
  layout.part_done = beside(layout.part_base, 40, 8);
  const Places integers = between(reads(operation, 4), 0, layout.part_base.offset);
  layout.part_registered = first(integers, 4);
  layout.part_steps = last(integers, 4);

  layout.connection_sends = {0, 4};
  layout.connection_transport = {4, 4};
  layout.connection_resources = send->resources;
  layout.send_fifo = send->fifo;
  layout.send_rank = beside(send->fifo, 8, 4);
  layout.send_peer = beside(send->fifo, 16, 4);
  layout.recv_rank = beside(receive->fifo, 8, 4);
  layout.recv_peer = beside(receive->fifo, 16, 4);

  // A buffer, its size and its handle for each of three protocols come before the one counter.
  const MemberUses& connection = send->connection();
  const StructMember handles = beside(only(writes(connection, 8), 8), -24, 8);
  layout.send_buffer_sizes = if_used(connection, beside(handles, -24, 8));
  if (!layout.send_buffer_sizes)
    layout.send_buffer_sizes = if_used(connection, beside(handles, -16, 4));
  layout.send_buffers = beside(layout.send_buffer_sizes, -24, 8);
  layout.send_buffer_sizes.elements = layout.send_buffers.elements = 3;

  // The slots begin on the cache line after the tail, and the proxy resets each one's size.
  const MemberUses& fifo = connection.through(send->fifo.offset);
  layout.fifo_tail = if_used(fifo, {0, 8});
  layout.fifo_slots = {128, element_of(fifo).size, 8};
  layout.slot_size = beside(last(writes(fifo, 8), 8), -128, 8);
  return layout.slot_size.offset < layout.fifo_slots.size &&
         all_known({layout.op_protocol, layout.op_function, layout.part_base, layout.part_steps,
                    layout.send_buffers, layout.fifo_tail, layout.slot_size});
}

// Without these flags, a proxy with nothing to do would pass for a rank with nothing under way.
bool find_other_networks(Functions& code, Layout& layout) {
  const auto connected = [](const MemberUses& state) {
    Places flags = writes(state, 1);
    std::erase_if(flags, [&](std::int64_t flag) { return !reads(state, 1).contains(flag); });
    return first(flags, 1);
  };
  const MemberUses& gin = code.argument("ncclGinConnectOnce");
  layout.gin_connected = connected(gin);
  layout.shared_gin_connected = connected(gin.through(layout.shared.offset));
  layout.rma_connected = connected(code.argument("ncclRmaProxyConnectOnce"));
  layout.multi_node_nvlink = first(writes(code.argument("ncclMnnvlCheck"), 4), 4);
  // Those came with 2.28 and 2.29.
  return layout.multi_node_nvlink &&
         (layout.gin_connected || layout.shared_gin_connected || code.version < release(28)) &&
         (layout.rma_connected || code.version < release(29));
}

bool find_transfers(Functions& code, Layout& layout) {
  return find_proxy_list(code, layout) && find_network_steps(code, layout) &&
         find_other_networks(code, layout);
}

bool find_connectors(Functions& code, Layout& layout) {
  // An array of the host's connectors comes before one of the GPU's.
  const MemberUses& shared = code.argument("commFree").through(layout.shared.offset);
  const Places arrays = reads(shared, 8);
  if (arrays.size() < 2) return false;
  layout.channel_peers = first(arrays, 8);
  layout.channel_peers.elements = (*std::next(arrays.begin()) - *arrays.begin()) / 8;

  // For each peer, two connectors that send, two that receive, and a count.
  const MemberUses& communicator = code.argument("ncclTransportP2pConnect");
  const StructMember channel = first(pointers(communicator, is_used), 8);
  const MemberUses& peer = communicator.through(channel.offset).through(0);
  const std::uint32_t half = last(reads(peer, 4), 4).offset;
  layout.peer_sends = {0, half / 2, 2};
  layout.peer_receives = {half, half / 2, 2};
  layout.channel_peer = {0, 2 * half + 8};

  const MemberUses& connector = code.argument("shmSendConnect", 4);
  const StructMember resources = only(pointers(connector, is_used), 8);
  layout.connector_transport = beside(resources, -8, 8);
  layout.connector_buffers = if_used(connector, beside(resources, 8, 8));
  layout.connector_buffers.elements = 3;
  layout.connector_tail = if_used(connector, beside(resources, 56, 8));
  layout.connector_head = if_used(connector, beside(resources, 64, 8));
  return all_known({layout.shared, layout.channel_peers, layout.peer_sends,
                    layout.connector_buffers, layout.connector_tail, layout.connector_head});
}

// The monitor copies the GPU's block to the host's, which comes just before it.
bool find_progress(Functions& code, Layout& layout) {
  const StructMember on_gpu = only(reads(code.argument("ncclProgressCounterMonitorInit"), 8), 8);
  const StructMember on_host = beside(on_gpu, -8, 8);
  const auto copies = [&](const MemberUses& one) { return !!if_used(one, on_host); };
  if (pointers(code.argument("progressCounterMonitorLoop"), copies).empty()) return false;
  layout.progress = on_host;
  layout.progress_completed = {0, 8, 16};
  layout.progress_times = {128, 8, 16};
  layout.progress_active = {256, 8, 64};
  return true;
}

}  // namespace

Layout layout_from_symbols(const binary::ElfFile& elf, int version, Layout layout) {
  if (version < release(27) || !layout.rank) return layout;
  Functions code(elf, version);
  if (!is_used(code.argument("reclaimPlan"))) return layout;
  find_state(code, layout);
  find_local_ranks(code, layout);
  // Each of these is of use only whole.
  for (const auto find : {find_operations, find_transfers, find_connectors, find_progress}) {
    if (Layout more = layout; find(code, more)) layout = more;
  }
  return layout;
}

}  // namespace gputrace::nccl
