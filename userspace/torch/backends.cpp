#include "torch/backends.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/text.h"
#include "torch/gloo_pairs.h"
#include "torch/recorder.h"

namespace gputrace::torch {
namespace {

constexpr std::size_t kMostWorks = 1024;
constexpr Address kWorkType = 124 + kMutexGrowth;  // in c10d::Work

// From offsetof() on the headers of PyPI's wheels.
constexpr auto kArmNcclLayouts = std::to_array<BackendLayout>({
    {1200, 688, 240, 1240, 224, 328, 312},  // 2.7
    {1048, 496, 256, 1080, 240, 328, 312},  // 2.8
    {1056, 504, 264, 1088, 248, 328, 216},  // 2.9 to 2.11
    {1096, 544, 264, 1128, 248, 328, 216},  // 2.12 and 2.13
    {1104, 552, 272, 1160, 256, 328, 216},  // 2.14 and 2.15
});
constexpr auto kArmNccl2Layouts = std::to_array<BackendLayout>({
    {328, 488, 152, 0, 832},              // 2.14, whose works are not read
    {320, 368, 152, 0, 712, 40, 0, 216},  // 2.15
    {368, 416, 200, 0, 792, 40, 0, 208},  // 2.16
});
// The two of the old std::string come first.
constexpr auto kX86NcclLayouts = std::to_array<BackendLayout>({
    {992, 608, 208, 1032, 176, 280, 0},     // 2.5
    {984, 608, 184, 1024, 168, 272, 280},   // 2.6
    {1152, 656, 232, 1192, 216, 320, 304},  // 2.7
    {992, 472, 248, 1024, 232, 320, 304},   // 2.8
    {1000, 480, 256, 1032, 240, 320, 208},  // 2.9 to 2.11
    {1040, 520, 256, 1072, 240, 320, 208},  // 2.12 and 2.13
    {1048, 528, 264, 1104, 248, 320, 208},  // 2.14 and 2.15
});
constexpr auto kX86Nccl2Layouts = std::to_array<BackendLayout>({
    {320, 472, 152, 0, 800},              // 2.14, whose works are not read
    {312, 360, 152, 0, 688, 40, 0, 200},  // 2.15
    {352, 400, 192, 0, 760, 40, 0, 192},  // 2.16
});

// The size of a mutex is all that sets the processors apart.
using Layouts = std::span<const BackendLayout>;
static_assert(kMutexGrowth == 0 || kMutexGrowth == 8);
constexpr Layouts kNcclLayouts = kMutexGrowth == 0 ? Layouts(kX86NcclLayouts) : kArmNcclLayouts;
constexpr Layouts kNccl2Layouts = kMutexGrowth == 0 ? Layouts(kX86Nccl2Layouts) : kArmNccl2Layouts;

// From ProcessGroupGloo::collectiveCounter_ and its queue.
constexpr Address kGlooThreads = 32;  // before the queue
constexpr Address kGlooRunning = 80;
constexpr Address kGlooSequence = 240 + kMutexGrowth;

// c10d::OpType.
std::string operation_of(std::uint8_t type) {
  constexpr auto kNames = std::to_array<std::string_view>({"broadcast",
                                                           "all_reduce",
                                                           "all_reduce",
                                                           "reduce",
                                                           "all_gather",
                                                           "all_gather",
                                                           "all_gather",
                                                           "gather",
                                                           "scatter",
                                                           "reduce_scatter",
                                                           "all_to_all",
                                                           "all_to_all",
                                                           "send",
                                                           "recv",
                                                           "recv",
                                                           "barrier",
                                                           "reduce_scatter",
                                                           "coalesced",
                                                           "sparse_all_reduce",
                                                           "reduce_scatter",
                                                           "all_gather"});
  return std::string(type < kNames.size() ? kNames.at(type) : kUnknownOperation);
}

// std::chrono::steady_clock is ours, unless the process has a time namespace.
std::optional<Nanos> wall_time(Nanos steady) {
  if (steady <= 0 || steady > monotonic_now()) return std::nullopt;
  return monotonic_to_wall(steady);
}

bool has_options(const Objects& objects, Address backend, const BackendLayout& layout) {
  return objects.class_name(objects.get(backend + layout.options)).ends_with("OptionsE");
}

// Its threads, a queue, and a slot for the work of each thread.
std::optional<BackendLayout> find_gloo_layout(const Objects& objects, Address backend) {
  for (std::uint32_t queue = 128; queue < 384; queue += 8) {
    const auto threads = objects.vector(backend + queue - kGlooThreads, 8);
    const auto running = objects.vector(backend + queue + kGlooRunning, 8);
    if (threads && running && threads->count > 0 && threads->count == running->count &&
        objects.deque(backend + queue, 8, 0)) {
      return BackendLayout{.counter = queue - 4, .works = queue};
    }
  }
  return std::nullopt;
}

// From 2.8 a work's number comes just before its title.
std::uint64_t gloo_work_number(const Objects& objects, Address work, std::string& operation) {
  constexpr Address kNumberUntil27 = 224 + kMutexGrowth;
  constexpr std::string_view kPrefix = "gloo:";
  for (Address title = kNumberUntil27 + 8; title < 320 + kMutexGrowth && objects.string_size() > 8;
       title += 8) {
    const auto text = objects.string(work + title);
    if (!text || !text->starts_with(kPrefix)) continue;
    operation = public_operation_name(text->substr(kPrefix.size()));
    return objects.get(work + title - 8);
  }
  return objects.get(work + kNumberUntil27);
}

void read_gloo(const Objects& objects, Address backend, const BackendLayout& layout,
               BackendState& state) {
  const Address queue = backend + layout.works;
  const auto running = objects.values<Address>(objects.vector(queue + kGlooRunning, 8), kMostWorks);
  const auto queued = objects.deque(queue, 8, kMostWorks);
  if (!running || !queued) return;
  std::vector<std::pair<std::uint64_t, Work>> numbered;
  const auto add = [&](Address work, bool started) {
    constexpr Address kCompleted = 104 + kMutexGrowth;
    if (work == 0 || objects.get<std::uint8_t>(work + kCompleted) != 0) return;
    RecordedCall call{operation_of(objects.get<std::uint8_t>(work + kWorkType))};
    const std::uint64_t number = gloo_work_number(objects, work, call.operation);
    numbered.emplace_back(number, Work{{.started = started, .call = std::move(call)}});
  };
  for (const Address work : *running) add(work, true);
  for (const Address slot : *queued) add(objects.get(slot), false);
  std::ranges::sort(numbered, {}, [](const auto& each) { return each.first; });
  state.works.emplace();
  state.works_are_cut = queued->size() == kMostWorks;
  // Works are numbered together with sends and receives. That gives a collective's own number only
  // if there was none of those, or none since.
  const auto [collectives, all] = state.counters;
  for (std::size_t index = 0; index < numbered.size(); ++index) {
    auto& [number, work] = numbered[index];
    const std::uint64_t later = all - number;
    if (number <= all && later < collectives &&
        (all == collectives || later == numbered.size() - 1 - index)) {
      work.pending.sequence = collectives - later;
    }
    state.works->push_back(std::move(work));
  }
}

bool fits_nccl(const Objects& objects, Address backend, const BackendLayout& layout) {
  return has_options(objects, backend, layout) &&
         objects.unordered_map(backend + layout.communicators, 0) &&
         objects.list(backend + layout.works, 1) &&
         objects.string(backend + layout.log_prefix).value_or("").starts_with("[PG ");
}

std::optional<Work> read_nccl_work(const Objects& objects, Address at, const Backend& backend,
                                   const BackendLayout& layout,
                                   const std::map<Address, int>& peers) {
  constexpr Address kGroupName = 176 + kMutexGrowth;
  if (objects.string(at + kGroupName) != backend.group.name) return std::nullopt;
  const Address time = at + layout.work_time;
  Work work{{.sequence = objects.get(time + 8),
             .time_ns = wall_time(objects.get<Nanos>(time)),
             .call = {operation_of(objects.get<std::uint8_t>(at + kWorkType))}}};
  RecordedCall& call = work.pending.call;
  // Before 2.6 a work does not say that it is a batch of sends and receives.
  const bool has_flag = layout.handle != 0;
  work.point_to_point =
      call.is_send_or_receive() || (has_flag && objects.get<std::uint8_t>(time + 16) == 1);
  if (work.point_to_point && !call.is_send_or_receive()) call.operation = kBatchOperation;
  if (call.operation == "send" || call.operation == "recv") {
    const auto peer = peers.find(objects.get(time - (has_flag ? 40 : 48)));
    if (peer != peers.end()) call.peer = peer->second;
    if (backend.group.size == 2) call.peer = 1 - backend.group.rank.value_or(0);
  }
  if (!has_flag && call.operation == "coalesced") work.pending.sequence.reset();
  const auto [input, output] = objects.get<std::array<std::uint64_t, 2>>(time + 24);
  if (call.operation != "barrier" && input > 0 && output > 0 && call.operation != "coalesced") {
    call.input = Tensors{.elements = input};
    call.output = Tensors{.elements = output};
  }
  return work;
}

void read_nccl(const Objects& objects, const Backend& backend, const BackendLayout& layout,
               BackendState& state) {
  // Each call counts here, and each batch once above.
  const std::uint64_t calls = objects.get(backend.address + layout.counter + 16);
  state.miscounts =
      layout.handle == 0 && calls != state.counters.collectives + state.counters.other;
  std::map<Address, int> peers;
  // A key is a device's number, or "0:1" for the sends between two ranks.
  if (const auto pairs =
          objects.unordered_map(backend.address + layout.communicators, kMostWorks)) {
    state.communicator = 0;
    for (const Address pair : *pairs) {
      const std::string key = objects.string(pair).value_or("");
      const std::vector<std::string_view> ranks = split(key, ':');
      const Address wrapper = objects.get(pair + objects.string_size());
      if (ranks.size() == 1) state.communicator = objects.get(wrapper + layout.handle);
      for (const std::string_view text : ranks) {
        const auto rank = parse_number<int>(text);
        if (ranks.size() == 2 && rank && rank != backend.group.rank) peers[wrapper] = *rank;
      }
    }
  }
  const Address status =
      objects.get(backend.address + layout.log_prefix + objects.string_size() + 16);
  if (objects.string(status + 24)) {
    state.last_enqueued = objects.get<std::int64_t>(status);
    state.last_started = objects.get<std::int64_t>(status + 8);
  }
  const auto listed = objects.list(backend.address + layout.works, kMostWorks);
  if (!listed) return;
  std::vector<Work> works;
  for (const Address at : *listed) {
    auto work = read_nccl_work(objects, at, backend, layout, peers);
    if (!work) return;
    works.push_back(std::move(*work));
  }
  state.works = std::move(works);
  state.works_are_cut = listed->size() == kMostWorks;
}

bool fits_nccl2(const Objects& objects, Address backend, const BackendLayout& layout) {
  // The queues by stream, and then a queue of tensors to release.
  return has_options(objects, backend, layout) &&
         objects.unordered_map(backend + layout.works, 0) &&
         objects.deque(backend + layout.works + 56, 16, 0);
}

// Its works say when they were called and whether the GPU has begun them, but not what they are.
void read_nccl2(const Objects& objects, const Backend& backend, const BackendLayout& layout,
                BackendState& state) {
  constexpr std::uint32_t kTrackedWorkSize = 32;
  constexpr std::size_t kMostStreams = 64;
  enum Status : std::uint8_t { not_started, running, last = 4 };
  state.communicator = objects.get(backend.address + layout.communicators);
  const auto streams = objects.unordered_map(backend.address + layout.works, kMostStreams);
  if (!streams || backend.sends_elsewhere || layout.work_status == 0) return;
  std::vector<Work> works;
  for (const Address stream : *streams) {
    const auto queue = objects.deque(stream + 8, kTrackedWorkSize, kMostWorks - works.size());
    if (!queue) return;
    for (const Address tracked : *queue) {
      const Address work = objects.get(tracked);
      const auto status = objects.get<std::uint32_t>(work + layout.work_status);
      if (objects.get(work) != backend.address || status > last) return;
      if (status > running) continue;
      works.push_back({{.time_ns = wall_time(objects.get<Nanos>(work + layout.work_time)),
                        .started = status == running,
                        .call = {std::string(kUnknownOperation)}}});
    }
  }
  std::ranges::sort(works, {}, [](const Work& work) { return work.pending.time_ns; });
  state.works_are_cut = works.size() == kMostWorks;
  state.works = std::move(works);
}

}  // namespace

std::optional<BackendLayout> find_backend_layout(const Objects& objects, const Backend& backend) {
  if (backend.kind == BackendKind::gloo) return find_gloo_layout(objects, backend.address);
  const bool is_new = backend.kind == BackendKind::nccl2;
  for (const BackendLayout& layout : is_new ? kNccl2Layouts : kNcclLayouts) {
    if ((is_new ? fits_nccl2 : fits_nccl)(objects, backend.address, layout)) return layout;
  }
  return std::nullopt;
}

Counters read_counters(const Objects& objects, const Backend& backend,
                       const BackendLayout& layout) {
  const Address counter = backend.address + layout.counter;
  switch (backend.kind) {
    case BackendKind::gloo:
      return {objects.get<std::uint32_t>(counter),
              objects.get(backend.address + layout.works + kGlooSequence)};
    case BackendKind::nccl:
      return {objects.get(counter), objects.get(counter + 8)};
    case BackendKind::nccl2:
      break;
  }
  return {objects.get(counter)};
}

BackendState read_backend(const Objects& objects, const Backend& backend,
                          const BackendLayout& layout) {
  BackendState state{read_counters(objects, backend, layout)};
  if (backend.kind == BackendKind::gloo) {
    read_gloo(objects, backend.address, layout, state);
    const bool has_sent = state.counters.other != state.counters.collectives;
    state.transfers = has_sent ? read_gloo_transfers(objects, backend, layout.works)
                               : std::vector<RecordedCall>();
  }
  if (backend.kind == BackendKind::nccl) read_nccl(objects, backend, layout, state);
  if (backend.kind == BackendKind::nccl2) read_nccl2(objects, backend, layout, state);
  return state;
}

}  // namespace gputrace::torch
