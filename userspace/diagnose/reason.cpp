#include "diagnose/reason.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "base/text.h"

namespace gputrace::diagnose {
namespace {

using Markers = std::initializer_list<std::string_view>;

bool has_marker(std::string_view text, Markers markers) {
  return std::ranges::any_of(markers, [&](std::string_view part) { return contains(text, part); });
}

bool is_one_of(std::string_view text, Markers names) {
  return std::ranges::find(names, text) != names.end();
}

bool in_file(const Thread& thread, Markers files) {
  return std::ranges::any_of(
      thread.python_stack, [&](const PythonFrame& frame) { return has_marker(frame.file, files); });
}

bool in_python(const Thread& thread, std::string_view file, Markers functions) {
  return std::ranges::any_of(thread.python_stack, [&](const PythonFrame& frame) {
    return contains(frame.file, file) && is_one_of(frame.function, functions);
  });
}

bool in_native(const Thread& thread, Markers functions) {
  return std::ranges::any_of(thread.native_stack, [&](const NativeFrame& frame) {
    return frame.function && has_marker(*frame.function, functions);
  });
}

bool in_syscall(const Thread& thread, Markers names) {
  return thread.syscall && is_one_of(*thread.syscall, names);
}

bool waits_on(const Thread& thread, std::string_view prefix) {
  return thread.wait_path && thread.wait_path->starts_with(prefix);
}

}  // namespace

bool shows(const Thread& thread, Reason reason) {
  switch (reason) {
    case Reason::unknown:
      return false;
    case Reason::debugger:
      return in_python(thread, "/pdb.py", {"interaction"});
    case Reason::nccl_id:
      return in_native(thread, {"broadcastUniqueNCCLID"});
    case Reason::checkpoint:
      // Not torch/utils/checkpoint.py, which recomputes activations.
      return in_python(thread, "/torch/serialization.py", {"save"}) ||
             in_python(thread, "", {"save_checkpoint", "_save_checkpoint", "save_pretrained"}) ||
             in_file(thread, {"/distributed/checkpoint/state_dict_saver.py"});
    case Reason::compile:
      // Compiled code runs under other files of these packages, so the folder alone is no sign.
      return in_python(thread, "/torch/_dynamo/convert_frame.py", {"_compile"}) ||
             in_python(thread, "/torch/_inductor/compile_fx.py", {"compile_fx_inner"}) ||
             in_python(thread, "/triton/compiler/", {"compile"}) ||
             in_file(thread, {"/torch/utils/cpp_extension.py"});
    case Reason::loader:
      return in_file(thread, {"/utils/data/dataloader.py"}) &&
             !in_python(thread, "/utils/data/_utils/worker.py", {"_worker_loop"});
    case Reason::barrier:
      return in_native(thread, {"c10d::TCPStore::", "c10d::FileStore::", "ProcessGroupGloo",
                                "MPI_Barrier"}) ||
             in_python(thread, "/torch/distributed/",
                       {"_store_based_barrier", "monitored_barrier", "_create_c10d_store"});
    case Reason::file:
      return waits_on(thread, "/") && !waits_on(thread, "/dev/") &&
             !in_syscall(thread, {"flock", "fcntl"});
    case Reason::child:
      return in_syscall(thread, {"wait4", "waitid"}) || in_file(thread, {"/subprocess.py"});
    case Reason::sleep:
      return in_syscall(thread, {"nanosleep", "clock_nanosleep", "pause"}) ||
             in_native(thread, {"nanosleep", "time_sleep"});
    case Reason::queue:
      return in_python(thread, "/queue.py", {"get"}) || in_python(thread, "/queues.py", {"get"});
    case Reason::lock:
      return in_syscall(thread, {"futex", "flock", "fcntl"}) || waits_for_mutex(thread);
    case Reason::network:
      return waits_on(thread, "socket:");
    case Reason::pipe:
      return waits_on(thread, "pipe:");
  }
  return false;
}

Reason reason_of(const Thread& thread) {
  // A checkpoint that waits for the other ranks' parts is a wait like any other.
  if (shows(thread, Reason::barrier) && !shows(thread, Reason::nccl_id)) return Reason::barrier;
  for (int i = 0; i <= static_cast<int>(Reason::pipe); ++i) {
    if (shows(thread, static_cast<Reason>(i))) return static_cast<Reason>(i);
  }
  return Reason::unknown;
}

bool polls_gpu(const Thread& thread) {
  return in_native(thread, {"WorkNCCL::wait", "WorkNCCL::synchronize", "NCCLComm::waitReady",
                            "ncclCommGetAsyncError", "cuEventQuery", "cuStreamQuery"});
}

bool in_uncounted_operation(const Thread& thread) {
  return in_python(thread, "/torch/distributed/",
                   {"send", "recv", "isend", "irecv", "batch_isend_irecv", "send_object_list",
                    "recv_object_list", "all_to_all", "all_to_all_single", "gather", "scatter"}) ||
         in_file(thread, {"/distributed/pipelining/", "/p2p_communication.py", "/cuda/graphs.py"});
}

bool spins_on_lock(const Thread& thread) {
  return in_native(thread, {"pthread_spin_lock"});
}

bool waits_for_mutex(const Thread& thread) {
  if (!in_syscall(thread, {"futex"})) return spins_on_lock(thread);
  return in_native(thread,
                   {"pthread_mutex_lock", "lll_lock_wait", "pthread_rwlock_", "GOMP_parallel"}) ||
         (!thread.native_stack.empty() &&
          thread.native_stack[0].module.value_or("").starts_with("libgomp"));
}

bool fetches_batch(const Thread& thread) {
  return in_python(thread, "/utils/data/_utils/fetch.py", {"fetch"});
}

}  // namespace gputrace::diagnose
