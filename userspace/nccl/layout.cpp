#include "nccl/layout.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gputrace::nccl {
namespace {

constexpr auto kMemberNames = std::to_array<MemberName>({
    {&Layout::start_magic, "ncclComm.startMagic"},
    {&Layout::end_magic, "ncclComm.endMagic"},
    {&Layout::magic, "ncclComm.magic"},
    {&Layout::hash, "ncclComm.commHash"},
    {&Layout::rank, "ncclComm.rank"},
    {&Layout::size, "ncclComm.nRanks"},
    {&Layout::cuda_device, "ncclComm.cudaDev"},
    {&Layout::nvml_device, "ncclComm.nvmlDev"},
    {&Layout::bus_id, "ncclComm.busId"},
    {&Layout::peers, "ncclComm.peerInfo"},
    {&Layout::shared, "ncclComm.sharedRes"},
    {&Layout::proxy, "ncclComm.proxyState"},
    // Before 2.18 the proxy's state is inside the communicator.
    {&Layout::own_active, "ncclComm.proxyState.progressState.active"},
    {&Layout::sequence, "ncclComm.seqNumber"},
    {&Layout::collectives, "ncclComm.collOpCount"},
    {&Layout::graph_plans, "ncclComm.localPersistentRefs|ncclComm.persistentRefs"},
    {&Layout::group_link, "ncclComm.groupNext"},
    {&Layout::init_state, "ncclComm.initState"},
    {&Layout::async_result, "ncclComm.asyncResult"},
    {&Layout::destroy_flag, "ncclComm.destroyFlag"},
    {&Layout::finalize_called, "ncclComm.finalizeCalled"},
    {&Layout::blocking, "ncclComm.blocking|ncclComm.config.blocking"},
    {&Layout::free_tasks, "ncclComm.memPool_ncclTaskColl.head"},
    {&Layout::free_plans, "ncclComm.memPool_ncclKernelPlan.head"},
    {&Layout::launched_plans, "ncclComm.callbackQueue.head"},
    {&Layout::local_rank, "ncclComm.localRank"},
    {&Layout::local_size, "ncclComm.localRanks"},
    {&Layout::own_queues, "ncclComm.proxyState.proxyOps"},
    {&Layout::multi_node_nvlink, "ncclComm.MNNVL"},
    {&Layout::rma_connected, "ncclComm.rmaState.rmaProxyState.connected"},
    {&Layout::gin_connected, "ncclComm.ginState.connected"},
    {&Layout::channels, "ncclComm.channels"},
    {&Layout::fifo_sent, "ncclComm.workFifoSent"},
    {&Layout::fifo_done, "ncclComm.workFifoDone"},
    {&Layout::works_launched, "ncclComm.profiler.workCounter"},
    {&Layout::works_started, "ncclComm.profiler.workStarted"},
    {&Layout::progress, "ncclComm.hostCountersBlock"},

    {&Layout::peer, "ncclPeerInfo"},
    {&Layout::peer_host, "ncclPeerInfo.hostHash"},
    {&Layout::peer_process, "ncclPeerInfo.pidHash"},
    {&Layout::peer_communicator, "ncclPeerInfo.comm"},
    {&Layout::shared_owner, "ncclSharedResources.owner"},
    {&Layout::shared_gin_connected, "ncclSharedResources.ginState.connected"},
    {&Layout::shared_users, "ncclSharedResources.refCount"},
    {&Layout::shared_collectives, "ncclSharedResources.collOpCount"},
    {&Layout::plan_next, "ncclKernelPlan.reclaimer.next"},
    {&Layout::plan_communicator, "ncclKernelPlan.comm"},
    {&Layout::plan_captured, "ncclKernelPlan.persistent"},
    {&Layout::plan_first_task, "ncclKernelPlan.collTaskQueue.head"},
    {&Layout::plan_last_task, "ncclKernelPlan.collTaskQueue.tail"},
    {&Layout::task_next, "ncclTaskColl.next"},
    {&Layout::task_function, "ncclTaskColl.func"},
    {&Layout::task_count, "ncclTaskColl.count"},
    {&Layout::task_root, "ncclTaskColl.root"},
    {&Layout::task_datatype, "ncclTaskColl.datatype"},
    {&Layout::task_reduction, "ncclTaskColl.opHost"},
    {&Layout::progress_completed, "ncclProgressCountersBlock.completedWorkCount"},
    {&Layout::progress_times, "ncclProgressCountersBlock.completedTimeNs"},
    {&Layout::progress_active, "ncclProgressCountersBlock.collOpActive"},

    {&Layout::channel_peers, "ncclSharedResources.peers"},
    {&Layout::channel_peer, "ncclChannelPeer"},
    {&Layout::peer_sends, "ncclChannelPeer.send"},
    {&Layout::peer_receives, "ncclChannelPeer.recv"},
    {&Layout::connector_transport, "ncclConnector.transportComm"},
    {&Layout::connector_buffers, "ncclConnector.conn.buffs"},
    {&Layout::connector_head, "ncclConnector.conn.head"},
    {&Layout::connector_tail, "ncclConnector.conn.tail"},

    {&Layout::proxy_result, "ncclProxyState.asyncResult"},
    {&Layout::proxy_active, "ncclProxyState.progressState.active"},
    {&Layout::proxy_queues, "ncclProxyState.proxyOps"},
    {&Layout::queue, "ncclProxyOps"},
    {&Layout::queue_pool, "ncclProxyOps.pool"},
    {&Layout::op_parts, "ncclProxyArgs.subs"},
    {&Layout::op_part_count, "ncclProxyArgs.nsubs"},
    {&Layout::op_count, "ncclProxyArgs.opCount"},
    {&Layout::op_slice, "ncclProxyArgs.sliceSteps"},
    {&Layout::op_function, "ncclProxyArgs.coll"},
    {&Layout::op_protocol, "ncclProxyArgs.protocol"},
    {&Layout::op_state, "ncclProxyArgs.state"},
    {&Layout::op_next, "ncclProxyArgs.next"},
    {&Layout::part_connection, "ncclProxySubArgs.connection"},
    {&Layout::part_registered, "ncclProxySubArgs.reg"},
    {&Layout::part_steps, "ncclProxySubArgs.nsteps"},
    {&Layout::part_base, "ncclProxySubArgs.base"},
    {&Layout::part_posted, "ncclProxySubArgs.posted"},
    {&Layout::part_received, "ncclProxySubArgs.received"},
    {&Layout::part_transmitted, "ncclProxySubArgs.transmitted"},
    {&Layout::part_done, "ncclProxySubArgs.done"},
    {&Layout::connection_sends, "ncclProxyConnection.send"},
    {&Layout::connection_transport, "ncclProxyConnection.transport"},
    {&Layout::connection_resources, "ncclProxyConnection.transportResources"},
    {&Layout::send_rank, "sendNetResources.tpRank|sendResources.tpRank|sendResources.rank"},
    {&Layout::send_peer,
     "sendNetResources.tpRemoteRank|sendResources.tpRemoteRank|sendResources.remoteRank"},
    {&Layout::send_fifo, "sendNetResources.recvMem|sendResources.recvMem"},
    {&Layout::send_buffers, "sendNetResources.buffers|sendResources.buffers"},
    {&Layout::send_buffer_sizes, "sendNetResources.buffSizes|sendResources.buffSizes"},
    {&Layout::recv_rank, "recvNetResources.tpRank|recvResources.tpRank|recvResources.rank"},
    {&Layout::recv_peer,
     "recvNetResources.tpRemoteRank|recvResources.tpRemoteRank|recvResources.remoteRank"},
    {&Layout::fifo_tail, "ncclRecvMem.tail"},
    // Before 2.20 a slot is its size and nothing more.
    {&Layout::fifo_slots, "ncclRecvMem.connFifo|ncclRecvMem.sizesFifo"},
    {&Layout::slot_size, "ncclConnFifo.size"},
});
static_assert(kMemberNames.size() == sizeof(Layout) / sizeof(StructMember));

}  // namespace

std::span<const MemberName> member_names() {
  return kMemberNames;
}

Layout layout_from_dwarf(const binary::ElfFile& elf) {
  std::array<std::string_view, kMemberNames.size()> paths;
  std::ranges::transform(kMemberNames, paths.begin(), &MemberName::paths);
  // NCCL has a hundred units, and two of them define all that we need. Any other library that holds
  // NCCL is searched from its start.
  const auto members = binary::find_members(elf, paths, [](std::string_view unit) {
    return base_name(unit) == "init.cc" || unit.ends_with("transport/net.cc");
  });
  Layout layout;
  for (std::size_t index = 0; index < members.size(); ++index) {
    layout.*kMemberNames[index].member = members[index];
  }
  layout.group_link.elements = 1;  // from 2.28 an array, of which the first is for collectives
  return layout;
}

std::optional<LaunchCounter> reliable_counter(const Layout& layout, int version) {
  // Before 2.26 seqNumber moves only under a profiler. From 2.27 collOpCount moves only on ranks
  // that use the network.
  if (version >= release(26)) {
    if (layout.sequence.size != 8 || layout.sequence.elements != 5) return std::nullopt;
    return LaunchCounter{.offset = layout.sequence.offset, .words = layout.sequence.elements};
  }
  if (version >= release(18) && version < release(24)) {
    if (!layout.shared || !layout.shared_collectives) return std::nullopt;
    return LaunchCounter{.pointer_offset = layout.shared.offset,
                         .offset = layout.shared_collectives.offset};
  }
  if (version < release(14) || !layout.collectives) return std::nullopt;
  return LaunchCounter{.offset = layout.collectives.offset};
}

}  // namespace gputrace::nccl
