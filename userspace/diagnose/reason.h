#pragma once

#include "model/thread.h"

namespace gputrace::diagnose {

// What a thread's stack says that it is busy with, outside CUDA and NCCL.
enum class Reason {
  unknown,
  debugger,
  nccl_id,  // waits for the id with which PyTorch makes a communicator
  checkpoint,
  compile,
  loader,
  barrier,  // a store or Gloo: it waits for other ranks, on the CPU
  file,
  child,
  sleep,
  queue,
  lock,
  network,
  pipe,
};

// The most telling of the reasons that the stack shows: `loader`, not the `lock` inside it.
Reason reason_of(const Thread& thread);

// Whether the stack shows this reason at all.
bool shows(const Thread& thread, Reason reason);

// It is in a loop that asks whether GPU work has finished, so it never shows as one long call.
bool polls_gpu(const Thread& thread);

// It is in code for operations that NCCL's counters leave out: send, receive, all-to-all, graphs.
bool in_uncounted_operation(const Thread& thread);

bool spins_on_lock(const Thread& thread);

// It waits for a mutex or an OpenMP team, as opposed to a condition or a queue.
bool waits_for_mutex(const Thread& thread);

// It is a PyTorch loader worker that has been given a batch to fetch.
bool fetches_batch(const Thread& thread);

}  // namespace gputrace::diagnose
