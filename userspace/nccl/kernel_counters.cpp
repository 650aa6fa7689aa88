#include <algorithm>

#include "nccl/communicator_fields.h"
#include "nccl/gpu_work.h"

namespace gputrace::nccl {
namespace {

constexpr std::uint64_t kMostWaiting = 1 << 30;

// Through 2.21 a kernel notes, on each of its channels, the slot of the FIFO that it has read up
// to. It does so before the work, and the numbers wrap (src/device/common.h).
std::optional<GpuWork> read_work_fifo(const Object& communicator, const Layout& layout) {
  const auto sent = communicator.get(layout.fifo_sent);
  const Object done = communicator.follow(layout.fifo_done);
  std::uint32_t waiting = UINT32_MAX;
  for (std::uint32_t channel = 0; channel < layout.channels.elements; ++channel) {
    const auto slot = done.element({0, 4}, channel).get({0, 4});
    if (!sent || !slot) return std::nullopt;
    waiting = std::min(waiting, static_cast<std::uint32_t>(*sent - *slot));
  }
  if (waiting > kMostWaiting) return std::nullopt;
  return GpuWork{.counter = WorkCounter::work_fifo,
                 .taken = static_cast<std::uint32_t>(*sent - waiting),
                 .waiting = waiting};
}

// In 2.26.2 a kernel counts its work on each channel as it begins, and the host at launch. Later
// releases count only for a profiler plugin. The count of completed work is of no use: one thread
// writes it while the others may still wait.
std::optional<GpuWork> read_profiler(const Object& communicator, const Layout& layout) {
  GpuWork work{.counter = WorkCounter::profiler};
  for (std::uint32_t channel = 0; channel < layout.channels.elements; ++channel) {
    const auto started =
        communicator.follow(layout.works_started).element({0, 8}, channel).get({0, 8});
    const auto launched = communicator.get(layout.works_launched, channel);
    if (started < 0 || launched < 0) return std::nullopt;
    work.taken += *started;
    // The host leaves out a send to the rank itself, and a graph's replays.
    work.waiting += std::max<std::int64_t>(*launched - *started, 0);
  }
  return work.waiting <= kMostWaiting ? std::optional(work) : std::nullopt;
}

// From 2.32, with NCCL_PROGRESS_COUNTERS=1, a kernel counts and dates the collectives of each kind
// that it completes, and sets a bit for the kind that each channel runs. A thread copies all that
// from the GPU once a second (src/ras/progress_monitor.cc).
std::optional<GpuWork> read_progress(const Object& communicator, const Layout& layout) {
  const Object block = communicator.follow(layout.progress);
  const std::uint32_t kinds = layout.progress_completed.elements;
  if (kinds >= 63 || layout.progress_active.elements > kMostChannels) return std::nullopt;
  GpuWork work{.counter = WorkCounter::progress_counters};
  std::int64_t running = 0;
  for (std::uint32_t channel = 0; channel < layout.progress_active.elements; ++channel) {
    const auto active = block.get(layout.progress_active, channel);
    if (active < 0 || *active >> kinds != 0) return std::nullopt;
    running |= *active;
  }
  if (running != 0) work.started = true;
  for (std::uint32_t kind = 0; kind < kCountedOperations.size(); ++kind) {
    const auto completed = block.get(layout.progress_completed, kind);
    const auto launched = communicator.get(layout.sequence, kind);
    const bool is_dated = block.word(layout.progress_times, kind) != 0;
    if (completed < 0 || launched < completed || is_dated != (completed > 0)) return std::nullopt;
    const std::int64_t taken = std::min(*completed + (running >> kind & 1), *launched);
    work.taken += taken;
    work.waiting += *launched - taken;
  }
  return work.waiting <= kMostWaiting ? std::optional(work) : std::nullopt;
}

}  // namespace

std::optional<GpuWork> read_kernel_counters(const Object& communicator, const Build& build) {
  const Layout& layout = build.layout;
  if (communicator.follow(layout.progress)) return read_progress(communicator, layout);
  if (!layout.channels || layout.channels.elements > kMostChannels) return std::nullopt;
  if (layout.fifo_done) return read_work_fifo(communicator, layout);
  if (build.version == release(26) + 2) return read_profiler(communicator, layout);
  return std::nullopt;
}

}  // namespace gputrace::nccl
