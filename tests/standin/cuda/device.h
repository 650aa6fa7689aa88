#pragma once

// The simulated GPUs: streams of work that a background thread, or any waiter, moves along.

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "cuda/controls.h"
#include "cuda/cuda_api.h"

namespace standin {

struct Work {
  Step step;
  bool is_kernel = false;
  bool started = false;
};

}  // namespace standin

struct CUgraph_st {
  std::vector<standin::Work> nodes;
};

struct CUstream_st {
  CUcontext context = nullptr;
  std::deque<standin::Work> queue;
  std::atomic<std::uint64_t> submitted = 0;
  std::atomic<std::uint64_t> completed = 0;
  CUgraph capture = nullptr;
};

struct CUctx_st {
  CUdevice device = 0;
  CUstream default_stream = nullptr;
  std::atomic<std::uint64_t> pending = 0;
  std::atomic<CUresult> error = CUDA_SUCCESS;  // sticky, as after a real fault
  std::atomic<int>* occupied = nullptr;        // shared between processes; see STANDIN_EXCLUSIVE
};

struct CUevent_st {
  CUstream stream = nullptr;
  std::uint64_t position = 0;

  bool reached() const { return stream == nullptr || stream->completed >= position; }
};

namespace standin {

inline constexpr int kMaxDevices = 64;

std::int64_t now_ns();
std::string bus_id(CUdevice device);

CUcontext context_of(CUdevice device);
CUcontext current_context();
void set_current_context(CUcontext context);

CUstream create_stream(CUcontext context);
CUstream resolve(CUstream stream);  // null is the current context's default stream

// Waits first if the stream's queue is full.
CUresult submit(CUstream stream, Work work);

// Waits in the way that STANDIN_WAIT names. A fault of the context ends the wait.
CUresult wait_until(CUcontext context, const std::function<bool()>& done);
CUresult wait_for_stream(CUstream stream);
CUresult wait_for_context(CUcontext context);

}  // namespace standin
