#include "nccl/group.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <thread>
#include <utility>

#include "cuda/controls.h"

// NCCL's last warning.
char ncclLastError[1024];

namespace standin {
namespace {

constexpr std::uint64_t kLaunchesPerReclaim = 11;

struct Batch {
  ncclComm_t comm;
  bool joins = false;
  std::vector<Operation> operations;
};

struct Group {
  int depth = 0;
  std::vector<Batch> batches;
};

// A plain pointer: a thread-local with a destructor would keep the library from being unloaded.
thread_local Group* open_group;

CUfunc_st nccl_kernel{
    [](void** parameters) -> Step { return *static_cast<Kernel*>(parameters[0]); }};

template <typename T>
T* take(ncclMemoryPool& pool) {
  if (pool.head == nullptr) return new T();
  return new (std::exchange(pool.head, *static_cast<void**>(pool.head))) T();
}

void give_back(ncclMemoryPool& pool, void* cell) {
  *static_cast<void**>(cell) = std::exchange(pool.head, cell);
}

void reclaim_plans(ncclComm_t comm) {
  while (ncclCommCallback* callback = comm->callbackQueue.head) {
    comm->callbackQueue.head = callback->next;
    auto* plan = reinterpret_cast<ncclKernelPlan*>(callback);
    for (ncclTaskColl* task = plan->collTaskQueue.head; task != nullptr;) {
      give_back(comm->memPool_ncclTaskColl, std::exchange(task, task->next));
    }
    give_back(comm->memPool_ncclKernelPlan, plan);
  }
}

// Leaves the traces of a launch that comm_layout.h describes.
void record_launch(const Batch& batch) {
  ncclComm_t comm = batch.comm;
  auto* plan = take<ncclKernelPlan>(comm->memPool_ncclKernelPlan);
  plan->comm = comm;
  ncclTaskColl** last_task = &plan->collTaskQueue.head;
  for (const Operation& operation : batch.operations) {
    if (!operation.is_collective()) continue;
    const bool in_bytes =
        operation.kind == ncclFuncBroadcast || operation.kind == ncclFuncAllGather;
    auto* task = take<ncclTaskColl>(comm->memPool_ncclTaskColl);
    *task = {.func = operation.kind,
             .count = in_bytes ? operation.bytes() : operation.count,
             .root = operation.peer,
             .datatype = in_bytes ? 0 : operation.type,
             .opHost = operation.reduction};
    *last_task = plan->collTaskQueue.tail = task;
    last_task = &task->next;
    ++comm->seqNumber[operation.kind];
  }
  ncclCommCallback** last_plan = &comm->callbackQueue.head;
  while (*last_plan != nullptr) last_plan = &(*last_plan)->next;
  *last_plan = &plan->reclaimer;
  if (++state_of(comm).launches % kLaunchesPerReclaim == 0) reclaim_plans(comm);
}

ncclResult_t launch(const Batch& batch) {
  Communicator& state = state_of(batch.comm);
  CUdevice callers_device = 0;
  CUcontext callers_context = nullptr;
  cuCtxGetDevice(&callers_device);
  cuDevicePrimaryCtxRetain(&callers_context, callers_device);
  cuCtxSetCurrent(state.context);

  const CUlaunchConfig config{.hStream = batch.operations.front().stream};
  int capturing = 0;
  cuStreamIsCapturing(config.hStream, &capturing);
  Kernel kernel(state, batch.operations);
  if (capturing == 0) kernel.post_transfers();
  void* parameter = &kernel;
  const CUresult error = cuLaunchKernelEx(&config, &nccl_kernel, &parameter, nullptr);
  cuEventRecord(state.last_launch, config.hStream);
  cuCtxSetCurrent(callers_context);

  if (error != CUDA_SUCCESS) {
    std::snprintf(ncclLastError, sizeof(ncclLastError), "Cuda failure %d 'stand-in'", error);
    return ncclUnhandledCudaError;
  }
  if (capturing != 0) {
    ++batch.comm->localPersistentRefs;
  } else if (state.size > 1) {
    record_launch(batch);
  }
  return ncclSuccess;
}

// From 2.22, NCCL connects on first use, and waits on the host for its peers to do so.
void connect(const std::vector<Batch>& batches) {
  static const bool enabled = !setting("STANDIN_RUNTIME_CONNECT").empty();
  std::vector<Communicator*> connecting;
  for (const Batch& batch : batches) {
    if (enabled && std::ranges::any_of(batch.operations, &Operation::is_collective)) {
      connecting.push_back(&state_of(batch.comm));
      connecting.back()->port().connected = 1;
    }
  }
  for (const Communicator* state : connecting) {
    state->wait_for_all([](const Port& port) { return port.connected != 0; });
  }
}

ncclResult_t carry_out(const std::vector<Batch>& batches) {
  for (const Batch& batch : batches) {
    if (batch.joins) finish_joining(batch.comm);
  }
  connect(batches);
  ncclResult_t result = ncclSuccess;
  for (const Batch& batch : batches) {
    if (result == ncclSuccess && !batch.operations.empty()) result = launch(batch);
    batch.comm->groupNext = 1;
  }
  return result;
}

void set_async_results(const std::vector<Batch>& batches, ncclResult_t result) {
  for (const Batch& batch : batches) std::atomic_ref(batch.comm->asyncResult) = result;
}

Batch& batch_of(ncclComm_t comm) {
  std::vector<Batch>& batches = open_group->batches;
  const auto known = std::ranges::find(batches, comm, &Batch::comm);
  return known != batches.end() ? *known : batches.emplace_back(Batch{comm});
}

}  // namespace

void start_group() {
  if (open_group == nullptr) open_group = new Group;
  ++open_group->depth;
}

ncclResult_t end_group() {
  if (open_group == nullptr) return ncclInvalidUsage;
  if (--open_group->depth > 0) return ncclSuccess;
  const std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
  if (group->batches.empty() || group->batches.front().comm->config.blocking != 0) {
    return carry_out(group->batches);
  }
  set_async_results(group->batches, ncclInProgress);
  std::thread([batches = group->batches] {
    set_async_results(batches, carry_out(batches));
  }).detach();
  return ncclInProgress;
}

ncclResult_t enqueue(const Operation& operation) {
  constexpr int kTypes = 12;
  if (operation.comm == nullptr || operation.type < 0 || operation.type >= kTypes ||
      operation.peer < 0 || operation.peer >= state_of(operation.comm).size) {
    return ncclInvalidArgument;
  }
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(operation.comm, &state);
  if (state != ncclSuccess) return state == ncclInProgress ? ncclInvalidArgument : state;

  start_group();
  if (operation.count > 0 || !operation.is_collective()) {
    operation.comm->groupNext = 0;
    batch_of(operation.comm).operations.push_back(operation);
  }
  return end_group();
}

ncclResult_t enqueue_init(ncclComm_t comm) {
  start_group();
  batch_of(comm).joins = true;
  return end_group();
}

}  // namespace standin
