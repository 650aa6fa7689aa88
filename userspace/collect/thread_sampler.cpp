#include "collect/thread_sampler.h"

#include <algorithm>

#include "base/hash.h"
#include "collect/launch_origin.h"
#include "host/procfs.h"
#include "stacks/frame_names.h"

namespace gputrace::collect {
namespace {

constexpr std::size_t kMostThreadsShown = 256;

// For want of BPF. Python records the tid only from 3.11, and there keeps the parent's after a
// fork. glibc's descriptor of a thread holds the tid.
std::optional<int> tid_in_descriptor(const host::Memory& memory, std::uint64_t pthread_id) {
  if (arch::kThreadDescriptorPointsToItself &&
      memory.read<std::uint64_t>(pthread_id) != pthread_id) {
    return std::nullopt;
  }
  return memory.read<int>(pthread_id + arch::kThreadDescriptorTid);
}

bool is_same_thread(const stacks::PythonThread& python, const stacks::ThreadInfo& info, int pid) {
  if (info.thread_pointer) {
    return *info.thread_pointer - python.pthread_id <= arch::kThreadDescriptorReach;
  }
  if (python.native_tid) return *python.native_tid == info.inner_tid;
  // glibc keeps a thread's descriptor just above its stack, except for the main thread's.
  constexpr std::uint64_t kDeepestStack = 1 << 20;
  const auto sp = info.registers[arch::kStackPointer];
  return sp && info.tid != pid && python.pthread_id - *sp < kDeepestStack;
}

bool is_system_library(const NativeFrame& frame) {
  const std::string module = frame.module.value_or("");
  return module == "[vdso]" || module.starts_with("libc.so") || module.starts_with("libc-") ||
         module.starts_with("libpthread");
}

std::uint64_t hash_place(const Thread& thread, const stacks::RawStack& stack,
                         const OpenCall* call) {
  std::uint64_t hash = 0;
  for (const PythonFrame& frame : thread.python_stack) {
    hash = mix(mix(mix(hash, frame.function), frame.file), frame.line.value_or(0));
  }
  if (!thread.python_stack.empty()) return hash;
  std::size_t first = call != nullptr ? call->frame + 1 : 0;
  while (first < stack.frames.size() && is_system_library(thread.native_stack[first])) ++first;
  for (std::size_t index = first; index < stack.frames.size(); ++index) {
    // The innermost frame of a thread that spins is at another instruction each time.
    hash = mix(hash, index == 0 ? stack.frames[0].entry_sp : stack.frames[index].address);
  }
  return hash;
}

}  // namespace

ThreadSampler::ThreadSampler(int pid, std::shared_ptr<stacks::ThreadLister> lister,
                             Nanos stuck_after)
    : pid_(pid),
      lister_(std::move(lister)),
      activity_period_(std::min(3 * kSecond, stuck_after / 3)),
      open_calls_(stuck_after),
      waits_(pid, lister_) {}

ThreadsSample ThreadSampler::sample(const Inputs& inputs) {
  ThreadsSample sample{.time = monotonic_now()};
  const stacks::Capture previous = std::move(capture_);
  capture_ = stacks::capture_stacks(*lister_, pid_, inputs.space, previous);
  sample.sampling_problem = capture_.sampling_problem;
  sample.calls =
      open_calls_.update({inputs.space, inputs.libraries, capture_, previous, inputs.probes,
                          inputs.probes != nullptr ? inputs.program->read_threads(std::array{pid_})
                                                   : std::vector<gt_thread_calls>(),
                          inputs.last_progress});
  const std::map<int, stacks::PythonThread> python = read_python(inputs.space, sample);
  describe_threads(inputs.space, python, sample);
  measure_activity(sample);
  compare_places(sample);
  const stacks::python::Layout* layout = sample.python ? &(**python_)->layout() : nullptr;
  waits_.describe({inputs.space.memory(), capture_, python, layout}, sample.threads);
  if (layout != nullptr)
    sample.python_for_probes = describe_for_probes(*layout, python, sample.threads, pid_);
  if (inputs.probes != nullptr) {
    // Another thread may go on launching beside one that is stuck.
    const bool is_stuck =
        std::ranges::any_of(sample.calls, [](const auto& open) { return open.second.call.stuck; });
    sample.launches =
        launches_.read({inputs.space, *inputs.program, *inputs.probes, layout, inputs.finished},
                       is_stuck ? 0 : activity_period_);
  }
  return sample;
}

std::map<int, stacks::PythonThread> ThreadSampler::read_python(const target::AddressSpace& space,
                                                               ThreadsSample& sample) {
  if (!python_) python_ = stacks::PythonReader::open(space);
  if (!*python_) sample.python_problem = python_->error().message;
  if (!*python_ || !**python_) return {};
  const stacks::PythonReader& reader = ***python_;
  sample.python = reader.library();
  std::map<int, stacks::PythonThread> stacks;
  std::vector<stacks::PythonThread> threads = reader.read(space.memory());
  for (stacks::PythonThread& python : threads) {
    if (lister_->problem()) {
      const auto tid = tid_in_descriptor(space.memory(), python.pthread_id);
      const auto has_it = [&](const auto& entry) { return entry.second.info.inner_tid == tid; };
      if (std::ranges::any_of(capture_.threads, has_it)) python.native_tid = tid;
    }
    const auto owner = std::find_if(
        capture_.threads.begin(), capture_.threads.end(),
        [&](const auto& entry) { return is_same_thread(python, entry.second.info, pid_); });
    if (owner != capture_.threads.end()) {
      stacks.emplace(owner->first, std::move(python));
    } else if (lister_->problem() && python.frames.back().function == "<module>") {
      stacks.emplace(pid_, std::move(python));  // only the main thread begins there
    }
  }
  return stacks;
}

void ThreadSampler::describe_threads(const target::AddressSpace& space,
                                     const std::map<int, stacks::PythonThread>& python,
                                     ThreadsSample& sample) {
  std::vector<const stacks::CapturedThread*> shown;
  for (const auto& [tid, thread] : capture_.threads) {
    shown.push_back(&thread);
    sample.has_driver_threads |= thread.info.name == "cuda-EvtHandlr";
  }
  if (shown.size() > kMostThreadsShown) {
    std::vector<std::tuple<bool, bool, bool, bool, int>> dullness;
    dullness.reserve(shown.size());
    for (const auto& [tid, thread] : capture_.threads) {
      dullness.emplace_back(tid != pid_, !sample.calls.contains(tid),
                            thread.info.state == ThreadState::sleeping, !python.contains(tid), tid);
    }
    std::nth_element(dullness.begin(), dullness.begin() + kMostThreadsShown, dullness.end());
    std::set<int> kept;
    for (std::size_t i = 0; i < kMostThreadsShown; ++i) kept.insert(std::get<int>(dullness[i]));
    sample.left_out =
        std::erase_if(shown, [&](auto thread) { return !kept.contains(thread->info.tid); });
  }

  std::set<std::uint64_t> addresses;
  for (const stacks::CapturedThread* thread : shown) {
    for (const stacks::RawFrame& frame : thread->stack.frames) addresses.insert(frame.address);
  }
  const auto names = stacks::name_addresses(space, addresses);
  for (const stacks::CapturedThread* captured : shown) {
    const stacks::ThreadInfo& info = captured->info;
    std::vector<NativeFrame> frames;
    frames.reserve(captured->stack.frames.size());
    for (const stacks::RawFrame& frame : captured->stack.frames)
      frames.push_back(names.at(frame.address));
    // In a stripped library, the code that a function jumped to has no name of its own.
    if (const auto open = sample.calls.find(info.tid); open != sample.calls.end()) {
      frames[open->second.frame].function = open->second.call.function;
      frames[open->second.frame].offset.reset();
    }
    NativeStack stack(std::move(frames));
    const auto twin =
        std::find_if(sample.threads.begin(), sample.threads.end(),
                     [&](const Thread& other) { return other.native_stack == stack; });
    Thread thread{.tid = info.tid,
                  .name = info.name,
                  .state = info.state,
                  .native_stack = twin != sample.threads.end() ? twin->native_stack : stack,
                  .native_stack_truncated = !captured->stack.complete};
    if (const auto found = python.find(info.tid); found != python.end()) {
      thread.python_stack = PythonStack(found->second.frames);
      thread.python_stack_truncated = found->second.truncated;
    }
    sample.threads.push_back(std::move(thread));
  }
}

void ThreadSampler::measure_activity(ThreadsSample& sample) {
  Activity now{sample.time, host::read_io_bytes(pid_)};
  for (const Thread& thread : sample.threads) {
    const stacks::ThreadInfo& info = capture_.threads.at(thread.tid).info;
    now.cpu_and_sleeps[thread.tid] = {info.cpu_ns, info.sleeps};
  }
  const bool first = !newer_;
  if (first || now.time - newer_->time >= activity_period_) older_ = std::exchange(newer_, now);
  if (first) return;
  const Activity& before = older_ ? *older_ : *newer_;
  sample.recent_ns = now.time - before.time;
  if (now.io_bytes && before.io_bytes) sample.io_bytes = *now.io_bytes - *before.io_bytes;
  for (Thread& thread : sample.threads) {
    const auto then = before.cpu_and_sleeps.find(thread.tid);
    if (then == before.cpu_and_sleeps.end()) continue;
    const auto [cpu, sleeps] = now.cpu_and_sleeps[thread.tid];
    const double share =
        static_cast<double>(cpu - then->second.first) / static_cast<double>(*sample.recent_ns);
    thread.cpu_share = std::clamp(std::round(share * 1000) / 1000, 0.0, 1.0);
    thread.wakeups = sleeps - then->second.second;
  }
}

void ThreadSampler::compare_places(ThreadsSample& sample) {
  std::map<int, Place> places;
  for (Thread& thread : sample.threads) {
    const auto open = sample.calls.find(thread.tid);
    Place& place =
        places[thread.tid] = {hash_place(thread, capture_.threads.at(thread.tid).stack,
                                         open != sample.calls.end() ? &open->second : nullptr),
                              sample.time};
    const auto before = places_.find(thread.tid);
    if (before == places_.end()) continue;
    if (before->second.hash == place.hash) place.since = before->second.since;
    thread.unchanged_ns = sample.time - place.since;
  }
  places_ = std::move(places);
}

}  // namespace gputrace::collect
