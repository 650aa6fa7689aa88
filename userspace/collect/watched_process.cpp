#include "collect/watched_process.h"

#include <algorithm>
#include <csignal>

#include "base/units.h"
#include "collect/crash.h"
#include "collect/screening.h"
#include "host/system.h"

namespace gputrace::collect {
namespace {

constexpr Nanos kUnreadableAfter = 5 * kSecond;

// A process that still works this long after a fault has handled it, as a JVM does.
constexpr Nanos kSurvivedAfter = 10 * kSecond;

bool all_live_threads_are(const std::vector<Thread>& threads, ThreadState state) {
  const auto count = [&](ThreadState wanted) {
    return std::count_if(threads.begin(), threads.end(),
                         [&](const Thread& thread) { return thread.state == wanted; });
  };
  // A thread in an uninterruptible sleep stops only when it wakes.
  return count(state) > 0 && count(ThreadState::running) + count(ThreadState::sleeping) == 0;
}

steps::Watch new_step_watch(int pid, const Options& options) {
  return {pid, {options.pace == Pace::agent, options.keep_whole_stacks}};
}

}  // namespace

WatchedProcess::WatchedProcess(const gt_process_row& row, bool named_by_user, WatchContext& context)
    : context_(context),
      row_(row),
      named_by_user_(named_by_user),
      inspector_(std::make_shared<Inspector>(row.pid, context.tools)),
      constant_{.pid = row.pid, .start_time_ns = host::boot_to_wall(started())},
      evidence_{.parent_pid = row.parent_pid},
      probes_(row.pid, context.tools->program, context.probe_changes),
      calls_(row.pid, context.options.stuck_after, context.options.keep_timeline, context.notices),
      steps_(new_step_watch(row.pid, context.options)) {
  if (row.parent_pid != 0) constant_.parent_pid = row.parent_pid;
}

RoleEvidence WatchedProcess::role_evidence() const {
  RoleEvidence evidence = evidence_;
  // A rank that the user named may end before we have seen it load anything.
  const auto& named = context_.options.selection.pids;
  evidence.maps_gpu_library =
      maps_gpu_library_ ||
      (exit_ && constant_.rank && std::count(named.begin(), named.end(), pid()) > 0);
  evidence.seen_calling |= last_hit_ > 0;
  if (last_hit_ > 0) evidence.last_call = last_hit_;
  return evidence;
}

Nanos WatchedProcess::last_activity() const {
  // The optimizer is read seldom, and would put off the moment at which a job is seen to stop.
  return std::max({found_at_, last_hit_, senses_.last_progress().value_or(steps_.last_update())});
}

std::optional<std::string> WatchedProcess::unreadable(Nanos now) const {
  if (exit_) return std::nullopt;
  if (inspecting_since_ && now - *inspecting_since_ >= kUnreadableAfter) {
    return fmt::format("reading it has blocked for {}; see `cat /proc/{}/task/*/stack`",
                       format_duration(now - *inspecting_since_), pid());
  }
  return unreadable_;
}

bool WatchedProcess::lies_still() const {
  return sample_ &&
         std::all_of(sample_->threads.begin(), sample_->threads.end(), [&](const Thread& thread) {
           return !calling_threads_.contains(thread.tid) ||
                  (thread.unchanged_ns > 0 && thread.cpu_share == 0.0);
         });
}

void WatchedProcess::inspect(bool counters, bool threads) {
  const Nanos now = monotonic_now();
  inspecting_since_ = now;
  if (counters) read_at_ = now;
  if (threads) sampled_at_ = now;
  InspectionRequest request{
      .profile = std::exchange(needs_profile_, false),
      .threads = threads,
      .named_by_user = named_by_user_,
      .reads = counters ? senses_.next_reads(threads) : std::vector<target::Sense::Read>(),
      .last_progress = history_.last_progress(),
      .probes = probes_.probes(),
      .finished = threads ? finished_ : FinishedWork()};
  context_.inspections.submit([weak = weak_from_this(), inspector = inspector_, request] {
    return [weak, inspector, inspection = inspector->inspect(request)]() mutable {
      const auto self = weak.lock();
      // After an exec or an exit, the inspector is another or none.
      if (self && self->inspector_ == inspector) self->apply(std::move(inspection));
    };
  });
}

void WatchedProcess::follow_steps(bool is_rank) {
  if (is_rank && profile_ && !exit_) {
    steps_.follow(profile_->space);
  } else {
    steps_.stop();
  }
}

void WatchedProcess::apply(Inspection inspection) {
  if (inspecting_since_ == sampled_at_) {
    last_sample_ = {sampled_at_, monotonic_now() - sampled_at_};
  }
  inspecting_since_.reset();
  if (inspection.gone) {
    const auto& zombie = inspection.zombie;
    if (zombie) constant_.name = zombie->name;
    on_exit(zombie ? std::optional(zombie->exit_code) : std::nullopt,
            profile_ ? std::optional(monotonic_now()) : std::nullopt);
    return;
  }
  context_.has_news |= inspection.profile || (inspection.threads && !sample_);
  unreadable_ = std::move(inspection.unreadable);
  if (const auto& identity = inspection.identity) {
    context_.has_news = true;
    constant_.user = identity->user;
    constant_.rank = identity->rank;
    constant_.world_size = identity->world_size;
    constant_.job = identity->job;
    constant_.job_ids = identity->job_ids;
    constant_.slurm_job = identity->slurm_job;
    constant_.run = identity->run;
    constant_.rendezvous = identity->rendezvous;
    constant_.pod = identity->pod;
    constant_.environment = identity->environment;
  }
  if (inspection.profile) {
    // Its first launches need to know where its Python frames are.
    if (profile_ && !profile_->found.any() && inspection.profile->found.any()) sampled_at_ = 0;
    profile_ = std::move(inspection.profile);
    constant_.name = profile_->stat.name;
    if (profile_->found.any()) constant_.libraries = profile_->libraries;
    senses_.on_libraries(profile_->loaded(*profile_->space));
    maps_gpu_library_ |= profile_->found.any() || maps_framework(profile_->space->mappings());
    evidence_.forked = profile_->stat.forked_only;
    evidence_.orphaned = profile_->orphaned;
    evidence_.named_as_worker = profile_->stat.name == "pt_data_worker";
  }
  if (profile_ && !unreadable_) unreadable_ = profile_->found.problem;
  if (inspection.devices) constant_.devices = std::move(*inspection.devices);
  senses_.on_read(inspection.updates);
  for (const std::uint64_t address : senses_.memberships()) {
    constexpr std::size_t kEnoughToCompare = 64;
    if (evidence_.communicators.size() == kEnoughToCompare) break;
    context_.has_news |= evidence_.communicators.insert(format_address(address)).second;
  }
  if (inspection.threads) {
    sample_ = std::move(inspection.threads);
    frozen_ = inspection.frozen;
    probes_.follow_python(sample_->python_for_probes);
    evidence_.has_driver_threads |= maps_gpu_library_ && sample_->has_driver_threads;
    evidence_.seen_calling |= !sample_->calls.empty();
    for (const Thread& thread : sample_->threads) {
      const auto open = sample_->calls.find(thread.tid);
      steps_.on_thread(thread, open != sample_->calls.end() ? &open->second.call : nullptr);
    }
    calls_.on_sample(std::move(sample_->calls), sample_->time);
  }
}

void WatchedProcess::on_row(const gt_process_row& row) {
  if (row.execs != row_.execs) {
    probes_.retire();
    inspector_ = std::make_shared<Inspector>(pid(), context_.tools);
    inspecting_since_.reset();
    profile_.reset();
    sample_.reset();
    sampled_at_ = 0;
    last_sample_ = {};
    history_ = {};
    senses_ = MemorySenses(history_);
    steps_ = new_step_watch(pid(), context_.options);
    calls_.on_exit();
    evidence_ = {.parent_pid = row_.parent_pid};
  }
  needs_profile_ |= row.code_pages != row_.code_pages || row.execs != row_.execs;
  row_.code_pages = row.code_pages;
  row_.execs = row.execs;
}

void WatchedProcess::note_gaps(std::uint64_t lost_events) {
  Nanos gap = probes_.probes()->gates().last_gap();
  if (lost_events > lost_events_) gap = monotonic_now();
  lost_events_ = std::max(lost_events_, lost_events);
  if (gap <= gap_noted_) return;
  gap_noted_ = gap;
  history_.on_gap(gap);
}

void WatchedProcess::on_event(const gt_call_event& event) {
  if (event.kind == GT_EVENT_OVER_BUDGET) {
    probes_.cut_back();
    return;
  }
  if (event.kind == GT_EVENT_FIRST_ENTRY) {
    probes_.start_timing(event.frame.function);
    return;
  }
  note_gaps(event.lost_before);
  const CallEvent call = probes::to_call_event(*context_.tools->program, event, pid());
  last_hit_ = std::max(last_hit_, call.entered_ns);
  if (call.returned_ns) calls_.on_return(call);
  finished_.on_call(call);
  if (call.created != 0) read_at_ = 0;  // read the new communicator before it can be destroyed
  if (call.function != nullptr) history_.on_call(call);
  steps_.on_call(call, event.frame.epoch + event.lost_before);
}

void WatchedProcess::on_threads(const std::vector<gt_thread_calls>& threads) {
  if (!probes_.probes()) return;
  note_gaps(probes_.probes()->lost_events());
  calls_.forget_threads();
  calling_threads_.clear();
  for (const gt_thread_calls& thread : threads) {
    if (thread.slot != probes_.probes()->slot()) continue;
    if (thread.last_hit_ns != 0) calling_threads_.insert(thread.tid);
    last_hit_ = std::max(last_hit_, static_cast<Nanos>(thread.last_hit_ns));
    calls_.on_thread(thread, probes_.polled_by(thread));
  }
  if (fault_ && last_activity() > faulted_at_ + kSurvivedAfter) fault_.reset();
}

void WatchedProcess::on_fault(const gt_fault& fault) {
  if (fault_ && fault.signal == SIGABRT) return;  // raised by the handler of the first
  fault_ = describe_fault(fault);
  faulted_at_ = static_cast<Nanos>(fault.time_ns);
  post(context_.notices,
       {Notice::Kind::fault, pid(),
        fmt::format("pid {}: thread {} got {}", pid(), fault.tid, fault_->signal)});
  if (!profile_) return;
  ++context_.faults_to_unwind;
  context_.inspections.submit([&context = context_, weak = weak_from_this(),
                               space = profile_->space,
                               copy = std::make_shared<const gt_fault>(fault)] {
    return [&context, weak, tid = copy->tid, stack = unwind_fault(*copy, *space)] {
      --context.faults_to_unwind;
      const auto self = weak.lock();
      if (self && self->fault_ && self->fault_->tid == tid) self->fault_->native_stack = stack;
    };
  });
}

void WatchedProcess::on_exit(std::optional<int> code, std::optional<Nanos> time) {
  const bool first = !exit_;
  if (first || code) exit_ = describe_exit(code, time);
  if (exit_->status == 0) fault_.reset();
  if (!first) return;
  ended_at_ = monotonic_now();
  inspector_.reset();
  senses_.release();
  steps_.stop();
  inspecting_since_.reset();
  sample_.reset();
  calls_.on_exit();
  if (!role_evidence().works_gpu() && (evidence_.forked || evidence_.communicators.empty())) return;
  const std::string how = exit_->signal   ? "was killed by " + *exit_->signal
                          : exit_->status ? fmt::format("exited with status {}", *exit_->status)
                                          : "is gone";
  post(context_.notices, {Notice::Kind::exited, pid(), fmt::format("pid {} {}", pid(), how)});
}

bool WatchedProcess::release() {
  probes_.retire();
  profile_.reset();
  if (!released_) steps_.release(constant_);
  return !std::exchange(released_, true);
}

Process WatchedProcess::describe(const std::map<probes::Slot, probes::ProcessCounters>& counters,
                                 Nanos now, bool with_timeline) const {
  Process process = constant_;
  const Nanos until = exit_ ? ended_at_ : now;
  process.unreadable = unreadable(now);
  process.observed_ns = until - found_at_;
  process.exit = exit_;
  process.fault = fault_;
  senses_.describe(process, now);
  probes_.describe(process, counters, until);
  if (sample_ && sample_->python) process.libraries.push_back(*sample_->python);
  // The agent takes no stacks while a job advances, and old ones would mislead.
  if (sample_ && now - sample_->time < 2 * context_.options.stuck_after + kUnreadableAfter) {
    process.threads = sample_->threads;
    process.recent_ns = sample_->recent_ns;
    process.io_bytes = sample_->io_bytes;
    process.launches = sample_->launches;
    if (all_live_threads_are(process.threads, ThreadState::stopped))
      process.state = ProcessState::stopped;
    if (frozen_ || all_live_threads_are(process.threads, ThreadState::frozen)) {
      process.state = ProcessState::frozen;
    }
  }
  if (exit_) process.state = ProcessState::exited;
  calls_.describe(process, now, with_timeline);
  steps_.describe(process, /*fresh=*/with_timeline);
  return process;
}

}  // namespace gputrace::collect
