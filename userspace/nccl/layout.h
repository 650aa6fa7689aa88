#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "binary/struct_layouts.h"
#include "model/call_event.h"

namespace gputrace::nccl {

// The first and last word of a communicator, from 2.21.
inline constexpr std::uint64_t kMagicWord = 0x0280028002800280;

// As ncclGetVersion gives it.
constexpr int release(int minor) {
  return 20000 + 100 * minor;
}

using binary::StructMember;

inline constexpr std::int64_t kFarthestMember = 64 << 20;

// Where one build keeps what we read. member_names() has NCCL's name for each.
struct Layout {
  // A communicator
  StructMember start_magic, end_magic, magic, hash, rank, size, cuda_device, nvml_device, bus_id;
  StructMember peers, shared, proxy, own_active, sequence, collectives, graph_plans, group_link;
  StructMember init_state, async_result, destroy_flag, finalize_called, blocking;
  StructMember free_tasks, free_plans, launched_plans;
  StructMember local_rank, local_size, own_queues, multi_node_nvlink, rma_connected, gin_connected;
  StructMember channels, fifo_sent, fifo_done, works_launched, works_started, progress;
  // What it points to
  StructMember peer, peer_host, peer_process, peer_communicator;
  StructMember shared_owner, shared_users, shared_collectives, shared_gin_connected;
  StructMember plan_next, plan_communicator, plan_captured, plan_first_task, plan_last_task;
  StructMember task_next, task_function, task_count, task_root, task_datatype, task_reduction;
  StructMember progress_completed, progress_times, progress_active;
  // Its connections
  StructMember channel_peers, channel_peer, peer_sends, peer_receives;
  StructMember connector_transport, connector_buffers, connector_head, connector_tail;
  // The proxy thread
  StructMember proxy_result, proxy_active, proxy_queues, queue, queue_pool;
  StructMember op_parts, op_part_count, op_count, op_slice, op_function, op_protocol, op_state,
      op_next;
  StructMember part_connection, part_registered, part_steps, part_base;
  StructMember part_posted, part_received, part_transmitted, part_done;
  StructMember connection_sends, connection_transport, connection_resources;
  StructMember send_rank, send_peer, send_fifo, send_buffers, send_buffer_sizes, recv_rank,
      recv_peer;
  StructMember fifo_tail, fifo_slots, slot_size;
};

struct MemberName {
  StructMember Layout::* member;
  std::string_view paths;  // as binary::find_members takes them
};
std::span<const MemberName> member_names();

// The sources, best first. Each leaves out what it cannot tell.
Layout layout_from_dwarf(const binary::ElfFile& elf);
Layout layout_from_code(const binary::ElfFile& elf, int version);
// The row with this file's build id, or with the version and offsets that its code gave.
std::optional<Layout> layout_from_table(std::string_view build_id, int version,
                                        const Layout& decoded);
// `layout`, with what the code of the functions that .symtab names adds to it.
Layout layout_from_symbols(const binary::ElfFile& elf, int version, Layout layout);

// 0 if unknown.
int version_from_code(const binary::ElfFile& elf);

// The count of launched collectives that means the same on every rank in this version.
std::optional<LaunchCounter> reliable_counter(const Layout& layout, int version);

struct AddressRange {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  bool holds(std::uint64_t address) const { return address - start < size; }
};

// All that we work out from one library file: `elf.derived<Build>()`.
struct Build {
  Build() = default;
  explicit Build(const binary::ElfFile& elf);

  int version = 0;
  Layout layout;
  std::optional<LaunchCounter> counter;
  // Addresses in the file, or 0.
  std::uint64_t code = 0;  // of any function: readable for as long as the process lives
  std::uint64_t list = 0;
  std::uint64_t list_capacity = 0;
  std::uint64_t network_started = 0;  // an int that is 0 until the first init
  std::uint64_t launch_blocking = 0;  // a bool: CUDA_LAUNCH_BLOCKING
  AddressRange shared_memory_transport;
};

}  // namespace gputrace::nccl
