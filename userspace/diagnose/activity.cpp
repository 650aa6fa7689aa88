#include "diagnose/activity.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "diagnose/place.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

// Low, since a rank on a crowded host gets only a slice of a core. A loop that sleeps between looks
// at a flag stays well under it.
constexpr double kBusyShare = 0.05;
constexpr double kBusyBytesPerSecond = 256 * 1024;

bool uses_cpu(const Thread& thread) {
  // On a crowded host, a thread that never sleeps may still get little time.
  const bool never_slept = thread.state == ThreadState::running && thread.wakeups.value_or(0) == 0;
  return never_slept || thread.cpu_share >= kBusyShare;
}

// A rank's one write or fsync of a checkpoint can take minutes. A worker reads samples.
constexpr Nanos kLongestFileCall = 5 * kMinute;

bool in_io(const Thread& thread) {
  return thread.state == ThreadState::disk_sleep || shows(thread, Reason::file);
}

// `patience` is how long one I/O call may keep it asleep.
bool is_busy(const Thread& thread, Nanos patience = kLongestFileCall) {
  if (spins_on_lock(thread) && thread.unchanged_ns > 0) return false;
  const bool hung = thread.unchanged_ns >= patience && thread.wakeups.value_or(0) == 0;
  return uses_cpu(thread) || (in_io(thread) && !hung);
}

bool moves_data(const Process& process) {
  if (!process.io_bytes || process.recent_ns.value_or(0) <= 0) return false;
  const double seconds = static_cast<double>(*process.recent_ns) / kSecond;
  return static_cast<double>(*process.io_bytes) >= kBusyBytesPerSecond * seconds;
}

bool worker_is_busy(const Process& worker, Nanos limit) {
  // Compilers and checkpoint writers are workers too.
  const auto busy = [&](const Thread& thread) {
    return is_busy(thread, fetches_batch(thread) ? limit / 2 : kLongestFileCall);
  };
  return worker.state == ProcessState::running &&
         (moves_data(worker) || std::ranges::any_of(worker.threads, busy));
}

std::ptrdiff_t busy_workers(const Rank& rank) {
  return std::ranges::count_if(rank.workers, [&](const Process* worker) {
    return worker_is_busy(*worker, threshold(*rank.host));
  });
}

// Empty for a worker that is merely idle, or that ended as workers do at the end of an epoch.
std::string trouble_of(const Process& worker, Nanos limit) {
  if (worker.state == ProcessState::exited) {
    const Exit exit = worker.exit.value_or(Exit{.status = 0});
    const bool orderly = exit.signal ? exit.signal == "SIGTERM" : exit.status == 0;
    return orderly ? "" : describe_exit(worker);
  }
  if (worker.state != ProcessState::running) return "is stopped";
  const Thread* thread = main_thread(worker);
  if (thread == nullptr || worker_is_busy(worker, limit)) return "";
  if (thread->unchanged_ns && *thread->unchanged_ns < limit / 4) return "";
  // An idle Python worker may wait for the lock of its queue; one in its own code has no such
  // excuse.
  const bool python_lock = !thread->python_stack.empty() && reason_of(*thread) == Reason::lock &&
                           !thread->python_stack[0].file.ends_with("/threading.py");
  if (waits_for_mutex(*thread) || python_lock) return "is blocked on a lock" + place_of(*thread);
  if (shows(*thread, Reason::file)) {
    return fmt::format("is blocked on {}{}", *thread->wait_path, place_of(*thread));
  }
  if (!fetches_batch(*thread)) return "";
  return (shows(*thread, Reason::sleep) ? "is sleeping" : "is blocked") + place_of(*thread);
}

bool may_wait_for_helpers(Reason reason) {
  return reason != Reason::sleep && reason != Reason::debugger && reason != Reason::barrier &&
         reason != Reason::file;
}

bool works_elsewhere(const Rank& rank) {
  const auto busy_in_python = [](const Thread& thread) {
    return !thread.python_stack.empty() && !thread.call && is_busy(thread);
  };
  return busy_workers(rank) > 0 ||
         (!rank.shares_process && std::ranges::any_of(rank.process->threads, busy_in_python));
}

std::string describe_reason(const Thread& thread, Reason reason, bool busy) {
  const std::string path = shows(thread, Reason::file) ? thread.wait_path.value_or("") : "";
  switch (reason) {
    case Reason::debugger:
      return "at a debugger prompt";
    case Reason::checkpoint:
      return path.empty() ? "writing a checkpoint" : "writing a checkpoint to " + path;
    case Reason::compile:
      return "compiling";
    case Reason::loader:
      if (!path.empty()) return "loading data from " + path;
      return busy ? "loading data" : "waiting for its data loader";
    case Reason::nccl_id:
    case Reason::barrier:
      return "waiting for other ranks in a store or CPU barrier";
    case Reason::file:
      return "in file I/O on " + path;
    default:
      break;
  }
  if (thread.state == ThreadState::disk_sleep) return "in uninterruptible I/O";
  if (busy) return "computing on the CPU";
  switch (reason) {
    case Reason::child:
      return "waiting for a child process";
    case Reason::sleep:
      return "sleeping";
    case Reason::queue:
      return "waiting on a queue";
    case Reason::lock:
      return waits_for_mutex(thread) ? "waiting for a lock"
                                     : "waiting for a lock or another thread";
    case Reason::network:
      return "waiting on a socket";
    case Reason::pipe:
      return "waiting on a pipe";
    default:
      return thread.syscall ? "blocked in " + *thread.syscall : "idle";
  }
}

std::string advice_for(const Activity& activity) {
  if (activity.worker != nullptr && activity.worker->state == ProcessState::exited) {
    return "Find out why the worker ended: the job's log has its traceback, and `sudo gputrace "
           "klog` shows a kill for lack of memory. Then restart the job.";
  }
  const Thread* worker = activity.worker != nullptr ? main_thread(*activity.worker) : nullptr;
  if (activity.reason == Reason::file || (worker != nullptr && in_io(*worker))) {
    return "Check that file and its file system from this host: the call has not moved at all.";
  }
  if (activity.worker != nullptr) {
    return "Look at what the worker waits for. A lock or an OpenMP pool that was in use at fork "
           "stays locked in the child: try `multiprocessing_context=\"spawn\"`, or "
           "`num_workers=0` to confirm.";
  }
  switch (activity.reason) {
    case Reason::debugger:
      return "Remove the breakpoint, or continue from it.";
    case Reason::loader:
      return "Check the dataset's storage and the loader's workers. A `timeout=` on the DataLoader "
             "turns this wait into an error.";
    case Reason::barrier:
      return "It waits on the CPU for ranks that wait for it on the GPU. Make every rank reach the "
             "barrier and the collective in the same order.";
    case Reason::lock:
    case Reason::queue:
      return "Find the thread or process that should wake it: the report has every thread's stack.";
    default:
      return "Look at that line for what keeps this rank from the collective, such as a branch or "
             "a wait that only some ranks take.";
  }
}

}  // namespace

Activity activity_of(const Rank& rank) {
  Activity activity;
  const Thread* thread = rank.thread;
  if (rank.state == RankState::moving) {
    activity.working = true;
    // Saving a checkpoint copies from the GPU, and compiling tries kernels out.
    const Reason reason = thread != nullptr ? reason_of(*thread) : Reason::unknown;
    activity.doing = reason == Reason::checkpoint || reason == Reason::compile
                         ? describe_reason(*thread, reason, true)
                         : "still running GPU work of its own";
  } else if (rank.call != nullptr) {
    activity.doing = fmt::format("waiting in {} for other work on its GPU", rank.call->function);
  } else if (thread == nullptr || rank.state != RankState::on_host) {
    activity.doing = "somewhere that we could not see";
  } else {
    activity.reason = reason_of(*thread);
    const bool busy = is_busy(*thread);
    const bool helped = !busy && may_wait_for_helpers(activity.reason);
    activity.doing = describe_reason(*thread, activity.reason, busy);
    activity.working = busy || (!rank.shares_process && moves_data(*rank.process)) ||
                       (helped && works_elsewhere(rank));
    for (std::size_t i = 0; helped && i < rank.workers.size(); ++i) {
      activity.worker_trouble = trouble_of(*rank.workers[i], threshold(*rank.host));
      if (activity.worker_trouble.empty()) continue;
      // While other workers still work, one that waits for a lock may be waiting for them.
      if (activity.working && rank.workers[i]->state == ProcessState::running) continue;
      activity.worker = rank.workers[i];
      activity.working = false;
      break;
    }
  }
  activity.doing += place_of(rank);
  activity.advice = advice_for(activity);
  return activity;
}

std::vector<std::string> activity_evidence(const Rank& rank, const Activity& activity) {
  std::vector<std::string> lines;
  const std::string name = capitalised(name_of({&rank}));
  if (const Thread* thread = rank.thread) {
    std::vector<std::string> measured;
    if (thread->cpu_share) {
      measured.push_back(fmt::format("used {:.0f}% of a core", *thread->cpu_share * 100));
    }
    if (thread->unchanged_ns > 0) {
      measured.push_back("has stayed in one place for at least " +
                         format_duration(*thread->unchanged_ns));
    } else if (thread->unchanged_ns) {
      measured.emplace_back("has a stack that changes");
    }
    if (!measured.empty()) {
      lines.push_back(fmt::format("{}'s thread {} {}.", name, thread->tid, listed(measured)));
    }
    if (const std::string stack = describe_stack(*thread); !stack.empty()) {
      lines.push_back(fmt::format("{}'s stack: {}", name, stack));
    }
  }
  if (moves_data(*rank.process)) {
    lines.push_back(fmt::format("It read and wrote {} in the last {}.",
                                format_bytes(*rank.process->io_bytes),
                                format_duration(*rank.process->recent_ns)));
  }
  if (activity.worker != nullptr) {
    const Thread* thread = main_thread(*activity.worker);
    if (const std::string stack = thread != nullptr ? describe_stack(*thread) : "";
        !stack.empty()) {
      lines.push_back(fmt::format("Worker {}'s stack: {}", activity.worker->pid, stack));
    }
  } else if (const auto busy = busy_workers(rank); busy > 0) {
    lines.push_back(fmt::format("Busy workers: {} of {}.", busy, rank.workers.size()));
  }
  return lines;
}

std::string describe_exit(const Process& process) {
  if (process.fault) return "crashed with " + process.fault->signal;
  if (process.exit && process.exit->signal) return "was killed by " + *process.exit->signal;
  if (process.exit && process.exit->status) {
    return fmt::format("exited with status {}", *process.exit->status);
  }
  return "exited";
}

}  // namespace gputrace::diagnose
