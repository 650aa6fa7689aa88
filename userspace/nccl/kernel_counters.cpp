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

// In 2.26.2 a kernel counts its work on each channel as it begins and as it ends, and the host at
// launch. Later releases count only for a profiler plugin.
std::optional<GpuWork> read_profiler(const Object& communicator, const Layout& layout) {
  GpuWork work{.counter = WorkCounter::profiler, .started = false};
  for (std::uint32_t channel = 0; channel < layout.channels.elements; ++channel) {
    const auto count = [&](StructMember array) {
      return communicator.follow(array).element({0, 8}, channel).get({0, 8});
    };
    const auto completed = count(layout.works_completed);
    const auto started = count(layout.works_started);
    const auto launched = communicator.get(layout.works_launched, channel);
    if (completed < 0 || started < completed || launched < 0) return std::nullopt;
    work.taken += *started;
    // The host leaves out a send to the rank itself, and a graph's replays.
    work.waiting += std::max<std::int64_t>(*launched - *started, 0);
    if (started > completed) work.started = true;
  }
  return work.waiting <= kMostWaiting ? std::optional(work) : std::nullopt;
}

}  // namespace

std::optional<GpuWork> read_kernel_counters(const Object& communicator, const Build& build) {
  const Layout& layout = build.layout;
  if (!layout.channels || layout.channels.elements > kMostChannels) return std::nullopt;
  if (layout.fifo_done) return read_work_fifo(communicator, layout);
  if (build.version == release(26) + 2) return read_profiler(communicator, layout);
  return std::nullopt;
}

}  // namespace gputrace::nccl
