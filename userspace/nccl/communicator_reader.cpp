#include "nccl/communicator_reader.h"

#include "nccl/communicator_fields.h"
#include "nccl/gpu_work.h"
#include "nccl/proxy.h"
#include "nccl/rdma_connections.h"

namespace gputrace::nccl {
namespace {

bool may_use_proxy(const Object& communicator, const Layout& layout) {
  if (const auto use = read_proxy_use(communicator, layout)) return use->own || use->another_ranks;
  const auto local = read_local_ranks(communicator, layout);
  return !local || std::ssize(*local) != communicator.get(layout.size);
}

bool counter_misleads(const Object& communicator, const LoadedCopy& copy, bool had_graphs) {
  const Build& build = copy.build;
  const bool shared = build.counter->pointer_offset &&
                      communicator.follow(build.layout.shared).get(build.layout.shared_users) > 1;
  // With this, or with graphs, NCCL counts in a callback that only ranks with network work get.
  const bool launch_blocks = copy.global(build.launch_blocking).word({0, 1}) != 0;
  if (shared || (launch_blocks && build.version < release(27))) return true;
  // From 2.26 the others count at launch. That callback still queues behind a graph's own, which
  // wait for the GPU (ncclLaunchPrepare in src/enqueue.cc, 2.26 to 2.30).
  return had_graphs && (build.version < release(26) || may_use_proxy(communicator, build.layout));
}

// The tasks are of use only if nothing was launched while we read them.
std::vector<Operation> steady_operations(const Object& communicator, const LoadedCopy& copy,
                                         std::optional<std::uint64_t> total) {
  if (!total) return {};
  std::vector<Operation> operations = read_operations(communicator, copy.build.layout, total);
  copy.memory.forget();
  Communicator after;
  read_counts(communicator, *copy.build.counter, after);
  if (after.launched_total != total) return {};
  return operations;
}

}  // namespace

std::optional<GpuWork> CommunicatorReader::read_gpu_work(const Object& communicator,
                                                         const LoadedCopy& copy) const {
  // Nothing counts a graph's replays, so work that waits may be a replay that was never launched.
  if (had_graphs_) return std::nullopt;
  if (auto counted = read_kernel_counters(communicator, copy.build)) return counted;
  return local_ranks_ ? read_shared_memory(communicator, copy, *local_ranks_) : std::nullopt;
}

CommunicatorReading CommunicatorReader::read(const Object& communicator, const LoadedCopy& copy,
                                             bool thorough) {
  const Layout& layout = copy.build.layout;
  Communicator found = read_description(communicator, copy.build);
  if (found.id != id_) *this = {};
  id_ = found.id;
  had_graphs_ |= communicator.get(layout.graph_plans) > 0;
  // A communicator of one rank only copies, and counts nothing.
  if (copy.build.counter && found.size > 1) {
    unreliable_ |= counter_misleads(communicator, copy, had_graphs_);
    if (!unreliable_) read_counts(communicator, *copy.build.counter, found);
  }
  const bool launching = total_ && total_ != found.launched_total;
  total_ = found.launched_total;
  // Teardown frees what the communicator points to.
  if (found.state != CommunicatorState::destroying) {
    if (thorough) found.operations = steady_operations(communicator, copy, found.launched_total);
    if (thorough) found.rdma_connections = read_rdma_connections(copy.memory, communicator, layout);
    if (thorough || !launching) {
      if (!local_ranks_) local_ranks_ = read_local_ranks(communicator, layout);
      found.gpu_work = read_gpu_work(communicator, copy);
      found.transfers =
          read_transfers(communicator, layout, had_graphs_ ? std::nullopt : found.launched_total);
    }
  }
  if (thorough) found.local_ranks = local_ranks_;
  found.has_graphs = had_graphs_;
  return {communicator.address(), std::move(found), unreliable_};
}

}  // namespace gputrace::nccl
