#include "report/digest/stack_groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/order.h"
#include "base/text.h"
#include "base/units.h"

namespace gputrace::report {
namespace {

constexpr double kBusyShare = 0.2;

bool is_stuck(const ProcessView& view, const Thread& thread) {
  if (view.standing == Standing::idle) return false;
  return (thread.call && thread.call->stuck) ||
         (view.rank != nullptr && view.rank->stuck && &thread == view.thread);
}

// Pin-memory, queue-feeder and progress-bar threads spend their lives in these files.
bool waits_for_work(const PythonFrame& innermost) {
  constexpr auto kFiles =
      std::to_array<std::string_view>({"threading.py", "selectors.py", "queue.py", "connection.py",
                                       "thread.py", "socket.py", "subproc_pool.py"});
  return path_in_library(innermost.file) &&
         std::ranges::find(kFiles, base_name(innermost.file)) != kFiles.end();
}

// It spins whenever a transfer is pending, in culprit and victim alike.
bool is_nccl_proxy(const Thread& thread) {
  return thread.name.starts_with("NCCL") ||
         std::ranges::any_of(thread.native_stack, [](const NativeFrame& frame) {
           return frame.function && frame.function->starts_with("ncclProxy");
         });
}

bool is_idle_worker(const Process& process, const Thread& main) {
  return process.state == ProcessState::running && main.state == ThreadState::sleeping &&
         !main.python_stack.empty() && waits_for_work(main.python_stack[0]);
}

bool is_telling(const ProcessView& view, const Thread& thread) {
  return &thread == main_thread(*view.process) || thread.call || &thread == view.thread ||
         thread.state == ThreadState::disk_sleep ||
         (thread.cpu_share >= kBusyShare && !is_nccl_proxy(thread)) ||
         (!thread.python_stack.empty() && !waits_for_work(thread.python_stack[0]));
}

// Handles differ from rank to rank, so they are for a single thread only.
std::string describe_arguments(const Thread& thread, bool with_handles) {
  if (!thread.call || !thread.call->arguments) return "";
  const Arguments& given = *thread.call->arguments;
  std::vector<std::string> parts;
  if (given.count) {
    parts.push_back(
        fmt::format("{} × {}", format_count(*given.count), given.datatype.value_or("element")));
  }
  if (given.bytes) parts.push_back(format_bytes(*given.bytes));
  if (given.reduction) parts.push_back(*given.reduction);
  if (given.root) parts.push_back(fmt::format("root {}", *given.root));
  if (given.peer) parts.push_back(fmt::format("peer {}", *given.peer));
  if (given.rank && with_handles) parts.push_back(fmt::format("rank {}", *given.rank));
  if (given.size) parts.push_back(fmt::format("size {}", *given.size));
  if (given.communicator && with_handles) parts.push_back("communicator " + *given.communicator);
  if (given.stream && with_handles) parts.push_back("stream " + *given.stream);
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string describe_activity(const Thread& thread, bool stuck, bool alone) {
  std::string text(to_string(thread.state));
  if (thread.state == ThreadState::unknown) return "";
  if (thread.state == ThreadState::running) return stuck ? "spinning" : text;
  if (thread.state == ThreadState::disk_sleep) text = "in uninterruptible sleep";
  if (thread.syscall) text += " in " + *thread.syscall;
  if (thread.wait_path && alone) text += " on " + *thread.wait_path;
  return text;
}

// Gives equal stacks equal numbers. Most ranks share their frames, so the address is tried first.
class StackNumbers {
 public:
  int of(const PythonStack& stack) {
    return number(&stack.frames(), [&](std::string& key) {
      for (const PythonFrame& frame : stack) {
        key += fmt::format("{}\n{}\n{}\n", frame.function, frame.file, frame.line.value_or(0));
      }
    });
  }

  // A spinning thread is caught anywhere below its call, so only the frames above it count.
  int of(const NativeStack& stack, const std::optional<Call>& call) {
    return number(&stack.frames(), [&](std::string& key) {
      for (const NativeFrame& frame : stack) {
        if (call && frame.function == call->function) key.clear();
        if (frame.function) key += *frame.function + '\n';
      }
    });
  }

 private:
  int number(const void* address, const auto& write_key) {
    const auto [known, is_new] = by_address_.try_emplace(address);
    if (is_new) {
      std::string key;
      write_key(key);
      known->second = by_key_.try_emplace(std::move(key), by_key_.size()).first->second;
    }
    return known->second;
  }

  std::map<const void*, int> by_address_;
  std::map<std::string, int> by_key_;
};

class StackGrouper {
 public:
  void add(const ProcessView& view, const Thread& thread) {
    const Thread* python = &thread;
    if (thread.python_stack.empty() && is_stuck(view, thread)) python = main_thread(*view.process);
    const Key key{view.job, view.process->role,
                  thread.call ? std::string_view(thread.call->function) : "",
                  numbers_.of(python->python_stack), numbers_.of(thread.native_stack, thread.call)};
    const auto [entry, is_new] = index_.try_emplace(key, places_.size());
    const Nanos age = thread.call ? thread.call->age_ns : 0;
    if (is_new) places_.push_back({{}, &thread, python, age, age});
    StackGroup& place = places_[entry->second];
    place.processes.push_back(view);
    place.youngest_call_ns = std::min(place.youngest_call_ns, age);
    place.oldest_call_ns = std::max(place.oldest_call_ns, age);
    place.age_is_lower_bound |= thread.call && thread.call->age_is_lower_bound;
    place.arguments_agree = place.arguments_agree && describe_arguments(thread, false) ==
                                                         describe_arguments(*place.thread, false);
  }

  std::vector<StackGroup> in_order_found() && { return std::move(places_); }

  std::vector<StackGroup> most_crowded_first() && {
    order_by(places_, [](const StackGroup& place) {
      return std::pair(Role(place.processes[0].process->role), -std::ssize(place.processes));
    });
    return std::move(places_);
  }

 private:
  using Key = std::tuple<const JobStatus*, Role, std::string_view, int, int>;
  StackNumbers numbers_;
  std::map<Key, std::size_t> index_;
  std::vector<StackGroup> places_;
};

}  // namespace

StackGroups stack_groups_of(const std::vector<ProcessView>& processes, bool every_thread) {
  std::set<std::pair<const Snapshot*, std::optional<int>>> blamed;
  for (const ProcessView& view : processes) {
    if (view.is_culprit()) blamed.emplace(view.host, view.process->pid);
  }
  StackGrouper stuck;
  StackGrouper culprits;
  StackGrouper others;
  std::size_t left_out = 0;
  for (const ProcessView& view : processes) {
    const Process& process = *view.process;
    const bool serves_culprit =
        process.role == Role::worker && blamed.contains({view.host, process.parent_pid});
    const bool is_free_rank =
        view.rank != nullptr && std::ranges::none_of(process.threads, [&](const Thread& one) {
          return is_stuck(view, one);
        });
    const Thread* main = main_thread(process);
    for (const Thread& thread : process.threads) {
      if ((view.is_culprit() && is_telling(view, thread)) ||
          (serves_culprit && &thread == main && !is_idle_worker(process, thread))) {
        culprits.add(view, thread);
      } else if (is_stuck(view, thread)) {
        stuck.add(view, thread);
      } else if (every_thread || (is_free_rank && &thread == main)) {
        others.add(view, thread);
      } else {
        ++left_out;
      }
    }
  }
  return {std::move(stuck).most_crowded_first(), std::move(culprits).most_crowded_first(),
          std::move(others).most_crowded_first(), left_out};
}

std::vector<StackGroup> stack_groups_in(const ProcessView& view, bool every_thread) {
  StackGrouper places;
  for (const Thread& thread : view.process->threads) {
    if (is_telling(view, thread)) places.add(view, thread);
  }
  for (const Thread& thread : view.process->threads) {
    if (every_thread && !is_telling(view, thread)) places.add(view, thread);
  }
  return std::move(places).in_order_found();
}

std::string StackGroup::who() const {
  std::string text = name_processes(processes);
  if (thread == main_thread(*processes.front().process)) return text;
  return processes.size() == 1 ? fmt::format("{}, thread {} ({})", text, thread->tid, thread->name)
                               : fmt::format("{}, {} such as {}", text,
                                             counted(processes.size(), "thread"), thread->name);
}

std::string StackGroup::doing() const {
  const ProcessView& first = processes.front();
  const bool stuck = is_stuck(first, *thread);
  const RankStatus* rank = thread == first.thread ? first.rank : nullptr;
  std::vector<std::string> parts;
  if (const auto& call = thread->call) {
    parts.push_back("in " + call->function);
    if (youngest_call_ns > 0 || !age_is_lower_bound)
      parts.back() += " " + describe_age(youngest_call_ns, oldest_call_ns, age_is_lower_bound);
    if (call->inner_function) parts.push_back("waiting in " + *call->inner_function);
  }
  if (std::string activity = describe_activity(*thread, stuck, processes.size() == 1);
      !activity.empty()) {
    parts.push_back(std::move(activity));
  }
  // A thread that wakes may be on one line in every sample by chance.
  const auto unbroken = thread->wakeups == 0U ? thread->unchanged_ns : std::nullopt;
  const auto still = rank != nullptr ? rank->still_ns : std::max(thread->asleep_ns, unbroken);
  if (!thread->call && processes.size() == 1 && still >= kSecond) {
    parts.push_back("here for at least " + format_duration(*still));
  }
  if (stuck && thread->call && !thread->call->confirmed_by_probe)
    parts.emplace_back("by stacks alone");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string StackGroup::arguments() const {
  return arguments_agree ? describe_arguments(*thread, processes.size() == 1) : "";
}

std::vector<FrameLine> StackGroup::python(bool whole) const {
  auto lines = python_lines(python_thread->python_stack, whole);
  if (python_thread->python_stack_truncated) {
    lines.push_back({FrameLine::Kind::folded, "the rest was not read", ""});
  }
  return lines;
}

std::vector<FrameLine> StackGroup::native(bool whole) const {
  auto lines = native_lines(thread->native_stack,
                            thread->call ? std::string_view(thread->call->function) : "",
                            !thread->python_stack.empty(), whole);
  if (thread->native_stack_truncated && (whole || thread->python_stack.empty())) {
    lines.push_back({FrameLine::Kind::folded, "the rest could not be unwound", ""});
  }
  return lines;
}

std::string describe_age(Nanos youngest, Nanos oldest, bool lower_bound) {
  if (lower_bound) return "for at least " + format_duration(youngest);
  if (minus(oldest, youngest) <= oldest / 20) return "for " + format_duration(youngest);
  return fmt::format("for {} to {}", format_duration(youngest), format_duration(oldest));
}

std::string describe_end(const Process& process) {
  if (process.state == ProcessState::running) return "";
  std::string text(process.state.name());
  if (const auto& exit = process.exit) {
    if (exit->signal) text = "killed by " + *exit->signal;
    if (exit->status && !exit->signal) text += fmt::format(" with status {}", *exit->status);
    if (exit->time_ns) text += " at " + format_time_of_day(*exit->time_ns);
  }
  return text;
}

std::string describe_fault(const Fault& fault) {
  return fmt::format("{}{} in thread {} ({})", fault.signal,
                     fault.address ? " at address " + *fault.address : "", fault.tid,
                     fault.thread_name);
}

}  // namespace gputrace::report
