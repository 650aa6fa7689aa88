#include "collect/collector.h"

#include <poll.h>

#include <algorithm>
#include <future>

#include "base/file.h"
#include "base/privilege.h"
#include "base/text.h"
#include "base/units.h"
#include "collect/attach_guard.h"
#include "collect/coverage.h"
#include "collect/schedule.h"
#include "collect/senses.h"
#include "host/access.h"
#include "host/system.h"
#include "kernel/monitor.h"
#include "probes/calibration.h"
#include "rdma/monitor.h"

namespace gputrace::collect {
namespace {

// The longest that we wait for a look at a process, and for the kernel to attach.
constexpr Nanos kInspectionPatience = 5 * kSecond;
constexpr Nanos kAttachPatience = 20 * kSecond;
constexpr Nanos kNicPatience = 2 * kSecond;
// Between two searches for a killed tracer's breakpoints, in multiples of --stuck-after.
constexpr int kClearingPeriods = 6;

// A thread's id names its process.
Result<> resolve_pids(std::vector<int>& pids, std::vector<int>& missing) {
  for (int& pid : pids) {
    const std::string status = read_file(host::proc_path(pid, "status")).value_or("");
    const auto process = parse_number<int>(host::find_field(status, "Tgid").value_or(""));
    if (!process) missing.push_back(pid);
    pid = process.value_or(pid);
  }
  if (pids.empty() || missing.size() < pids.size()) return {};
  return Failure(
      {fmt::format("there is no process {}; run gputrace without --pid to trace every job on "
                   "this host",
                   format_ranges(missing)),
       ESRCH});
}

}  // namespace

class Collector::Impl {
 public:
  Impl(const Options& options, Peers peers, std::vector<int> missing_pids)
      : context_{.options = options},
        schedule_(options),
        discovery_(options, context_.inspections),
        peers_(peers),
        missing_pids_(std::move(missing_pids)) {}

  Result<> start();
  void watch(Nanos duration, int wake_fd);
  Snapshot describe(bool with_timeline);
  void sample_all();
  void detach();
  bool detaches_slowly() const;
  bool job_ended() const;
  bool found_gpu_process() const { return found_gpu_process_; }
  std::vector<Notice> take_notices() { return std::exchange(context_.notices, {}); }

 private:
  const Options& options() const { return context_.options; }
  bool step(Nanos until, int wake_fd = -1);
  void settle();
  void tick();
  void read_events();
  void read_probes();
  void watch_nics();
  void adopt();
  void dispatch();
  void drive_probes(WatchedProcess& process, Nanos now);
  std::optional<std::string> probe_problem() const {
    return senses_.calls_problem ? senses_.calls_problem->message : guard_.refusal();
  }
  void announce();

  WatchContext context_;
  Schedule schedule_;
  Senses senses_;
  std::unique_ptr<kernel::Monitor> monitor_;
  rdma::Monitor nics_{
      {.busy_period = std::clamp(options().stuck_after / 4, 200 * kMillisecond, kSecond)}};
  Discovery discovery_;
  AttachGuard guard_{senses_, discovery_};
  ProcessTable table_;
  Peers peers_;
  std::vector<int> missing_pids_;
  std::optional<std::string> other_users_problem_ = host::other_users_problem();
  Nanos started_at_ = monotonic_now();
  Nanos next_tick_ = 0;
  Nanos next_window_ = 0;   // of any process, or the next tick if that is sooner
  Nanos sample_after_ = 0;  // every process needs a sample that began later than this
  bool attaching_ = true;
  bool found_gpu_process_ = false;
  std::size_t events_unpinned_ = 0;
};

Result<> Collector::Impl::start() {
  auto starting_monitor =
      std::async(loading_policy(options()), kernel::Monitor::start,
                 kernel::MonitorOptions{options().use_bpf, options().iommu_latency,
                                        !options().selection.is_everything()});
  senses_ = Senses::load(options(),
                         [this](const gt_call_event& event) {
                           if (WatchedProcess* process = table_.find(event.slot))
                             process->on_event(event);
                           constexpr std::size_t kEventsBetweenPins = 1000;
                           if (++events_unpinned_ == kEventsBetweenPins) {
                             table_.pin_disagreements();
                             events_unpinned_ = 0;
                           }
                         },
                         {[this](const gt_exit& exit) {
                            if (auto* process = table_.find(exit.pid))
                              process->on_exit(exit.code, exit.time_ns);
                          },
                          [this](const gt_fault& fault) {
                            if (auto* process = table_.find(fault.pid)) process->on_fault(fault);
                          }});
  context_.tools = std::make_shared<const InspectorTools>(
      InspectorTools{{options().add_globs, options().drop_globs},
                     options().stuck_after,
                     senses_.threads,
                     senses_.calls,
                     options().node_name});
  monitor_ = starting_monitor.get();
  tick();
  settle();
  announce();
  started_at_ = monotonic_now();
  attaching_ = false;
  if (senses_.calls) {
    // Failing leaves the typical costs in place.
    context_.probe_changes.submit([program = senses_.calls] {
      std::ignore = probes::calibrate(*program);
      return nullptr;
    });
  }
  if (options().pace == Pace::quick) sample_all();
  return {};
}

// Runs until every process has had the looks and probes that it is waiting for, or is blocked.
void Collector::Impl::settle() {
  const Nanos began = monotonic_now();
  const auto pending = [&] {
    const Nanos now = monotonic_now();
    const auto waits = [&](const ProcessTable::Entry& process) {
      if (process->exit()) return false;
      if (attaching_ && process->probes().busy()) return true;
      const auto& since = process->inspecting_since();
      if (since && now - *since >= kInspectionPatience) return false;
      return process->last_sample().began <= sample_after_;
    };
    const bool screening = discovery_.screening_since(now).size() >
                           discovery_.screening_since(now - kInspectionPatience).size();
    const bool locked_out = guard_.refusal() && now - began < kInspectionPatience;
    return (attaching_ && (screening || locked_out)) || context_.faults_to_unwind > 0 ||
           std::any_of(table_.all().begin(), table_.all().end(), waits);
  };
  dispatch();
  while (pending() && monotonic_now() - began < kAttachPatience)
    step(monotonic_now() + 100 * kMillisecond);
}

// Waits for something to happen, and deals with it. Returns whether `wake_fd` is readable.
bool Collector::Impl::step(Nanos until, int wake_fd) {
  std::array<pollfd, 5> sources{
      {{wake_fd, POLLIN, 0},
       {context_.inspections.fd(), POLLIN, 0},
       {context_.probe_changes.fd(), POLLIN, 0},
       {senses_.calls ? senses_.calls->events().fd() : -1, POLLIN, 0},
       {senses_.lifecycle ? senses_.lifecycle->events().fd() : senses_.exits.fd(), POLLIN, 0}}};
  const Nanos wait =
      std::max<Nanos>(std::min({until, next_tick_, next_window_}) - monotonic_now(), 0);
  const timespec timeout{wait / kSecond, wait % kSecond};
  ::ppoll(sources.data(), sources.size(), &timeout, nullptr);
  read_events();
  context_.probe_changes.finish();
  context_.inspections.finish();
  if (monotonic_now() >= next_tick_) tick();
  dispatch();
  return sources[0].revents != 0;
}

void Collector::Impl::read_events() {
  // Exits first, so that the calls of a process which has exited are all in afterwards.
  if (senses_.lifecycle) {
    senses_.lifecycle->events().drain();
  } else {
    senses_.exits.drain([this](int pid, std::optional<int> code) {
      if (auto* process = table_.find(pid)) process->on_exit(code, monotonic_now());
    });
  }
  if (senses_.calls) senses_.calls->events().drain();
  if (std::exchange(events_unpinned_, 0) > 0) table_.pin_disagreements();
}

void Collector::Impl::read_probes() {
  std::vector<int> pids;
  for (const auto& process : table_.all()) {
    if (process->probes().probes()) pids.push_back(process->pid());
  }
  if (pids.empty()) return;
  const std::vector<gt_thread_calls> threads = senses_.calls->read_threads(pids);
  read_events();
  for (const auto& process : table_.all()) process->on_threads(threads);
}

void Collector::Impl::tick() {
  const Nanos cpu_before = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const std::vector<gt_process_row> rows = senses_.list_processes();
  next_tick_ = monotonic_now() + schedule_.tick(read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_before);
  if (rows.empty()) return;  // the listing failed: we ourselves are always in it
  discovery_.update(rows);
  guard_.update(rows);
  read_events();
  read_probes();
  for (const auto& process : table_.all()) {
    if (process->exit()) continue;
    if (const gt_process_row* row = discovery_.find(process->pid(), process->started())) {
      process->on_row(*row);
    } else {
      process->on_exit(std::nullopt, monotonic_now());
    }
  }
  table_.update_roles();
  for (const auto& process : table_.all()) {
    if (!process->exit() || !process->release()) continue;
    if (senses_.lifecycle && table_.find(process->pid()) == process.get()) {
      senses_.lifecycle->forget(process->pid());
    }
  }
  table_.prune(monotonic_now(), options().pace == Pace::agent);
  if (options().iommu_latency) monitor_->watch_pids(table_.live_pids());
  watch_nics();
  for (const KernelEvent& event : monitor_->poll()) {
    post(context_.notices,
         {Notice::Kind::kernel_event, 0,
          fmt::format("kernel: {}{}", event.pci ? *event.pci + ": " : "", event.summary)});
  }
}

void Collector::Impl::watch_nics() {
  const Nanos still_since = monotonic_now() - options().stuck_after / 2;
  std::set<int> ranks;
  std::set<int> still;
  for (const auto& process : table_.all()) {
    if (process->exit() || table_.role_of(*process).role != Role::rank) continue;
    ranks.insert(process->pid());
    if (process->last_activity() <= still_since) still.insert(process->pid());
  }
  nics_.watch(std::move(ranks), std::move(still));
}

void Collector::Impl::adopt() {
  for (const gt_process_row& row : discovery_.take_selected()) {
    const bool named = !options().selection.pids.empty();
    if (!table_.add(std::make_shared<WatchedProcess>(row, named, context_))) continue;
    if (senses_.lifecycle) {
      senses_.lifecycle->watch(row.pid);
    } else {
      senses_.exits.watch(row.pid, static_cast<Nanos>(row.started_ns));
    }
  }
}

// Starts whatever is due for each process.
void Collector::Impl::dispatch() {
  adopt();
  if (std::exchange(context_.has_news, false)) {
    table_.update_roles();
    if (!options().selection.pids.empty() && peers_ == Peers::included)
      discovery_.look_for_peers(table_.missing_peers());
  }
  const Nanos now = monotonic_now();
  next_window_ = next_tick_;
  for (const auto& process : table_.all()) {
    if (process->exit()) continue;
    found_gpu_process_ |= process->maps_gpu_library();
    if (process->profile()) drive_probes(*process, now);
    if (process->inspecting_since()) continue;
    const RoleOf role = table_.role_of(*process);
    const WatchedProcess* rank = role.works_for ? table_.find(*role.works_for) : nullptr;
    const Nanos activity = (rank != nullptr ? *rank : *process).last_activity();
    const bool reads = table_.is_worth_reading(*process);
    const bool first_look = process->needs_profile() && !process->profile();
    // Stacks that came before its groups would be compared with nothing to correct them.
    const bool holds_back = process->sampled_at() == 0 && table_.is_yet_to_be_read(*process) &&
                            !reads && now - process->last_activity() < kInspectionPatience;
    const bool first_read = reads && process->read_at() == 0 && !process->senses().was_read();
    const bool stacks = !first_look && !holds_back &&
                        (first_read || process->sampled_at() <= sample_after_ ||
                         schedule_.stacks_due(*process, activity, now));
    const bool counters =
        reads && (stacks || (role.role != Role::worker && schedule_.counters_due(*process, now)));
    if (stacks || counters || process->needs_profile()) process->inspect(counters, stacks);
  }
}

void Collector::Impl::drive_probes(WatchedProcess& process, Nanos now) {
  ProbeDriver& probes = process.probes();
  if (probes.take_news() && !attaching_) {
    post(context_.notices,
         {Notice::Kind::attached, process.pid(), fmt::format("attached to pid {}", process.pid())});
  }
  if (probes.lacks(*process.profile()) && table_.is_worth_probing(process)) {
    if (guard_.allows()) probes.attach(process.profile());
    return;
  }
  if (probes.clearing_is_due(now) && guard_.allows()) {
    probes.clear_leftovers(kClearingPeriods * options().stuck_after);
  }
  probes.on_activity(process.last_activity());
  if (probes.queries_are_due(process.last_activity(), now) && guard_.allows()) {
    probes.attach_queries();
  }
  const std::optional<Nanos> allowed = probes.window_allowed();
  if (!allowed) return;
  // A process that seems to have stopped costs nothing to probe, whatever it owes.
  const bool suspect =
      process.sample() &&
      process.sample()->time > probes.window_opened_at() + options().stuck_after / 2 &&
      (process.calls().any_needs_probe() || process.lies_still());
  const Nanos due = schedule_.next_window({probes.window_opened_at(), *allowed},
                                          process.last_activity(), monotonic_to_wall(0));
  if (due > now) next_window_ = std::min(next_window_, due);
  if ((due <= now || suspect) && guard_.allows()) probes.open_window();
}

void Collector::Impl::announce() {
  std::size_t ranks = 0;
  std::size_t probed = 0;
  std::vector<int> unread;
  for (const auto& process : table_.all()) {
    ranks += table_.role_of(*process).role == Role::rank ? 1 : 0;
    probed += process->probes().attached() ? 1 : 0;
    if (!process->exit() && !process->profile()) unread.push_back(process->pid());
  }
  std::string text = fmt::format("attached to {} process{} in {}", ranks, ranks == 1 ? "" : "es",
                                 format_duration(monotonic_now() - started_at_));
  if (!unread.empty()) text += fmt::format("; pid {} cannot be read so far", format_ranges(unread));
  if (!found_gpu_process_ && unread.empty())
    text = "attached, and waiting for a process to load libcuda, libnccl, PyTorch or JAX";
  // The report has one line for all that root would add.
  if (found_gpu_process_ && probed == 0 && !probe_problem().value_or("").starts_with(kNeedsRoot))
    text += fmt::format(", without probes: {}", probe_problem().value_or("see the report"));
  for (const std::string& glob : unmatched_globs(table_, options().add_globs)) {
    if (found_gpu_process_)
      text += fmt::format("; --add '{}' matches no exported function so far", glob);
  }
  post(context_.notices, {Notice::Kind::attached, 0, std::move(text)});
}

void Collector::Impl::watch(Nanos duration, int wake_fd) {
  const Nanos until = monotonic_now() + duration;
  while (!step(until, wake_fd) && monotonic_now() < until && !job_ended()) {
  }
}

void Collector::Impl::sample_all() {
  tick();
  sample_after_ = monotonic_now();
  settle();
  nics_.refresh(kNicPatience);
  read_probes();
}

bool Collector::Impl::job_ended() const {
  if (options().pace == Pace::agent) return false;
  return (found_gpu_process_ || !options().selection.pids.empty()) && table_.live_pids().empty();
}

Snapshot Collector::Impl::describe(bool with_timeline) {
  const Nanos now = monotonic_now();
  Snapshot snapshot{.name = options().node_name.empty() ? host::host_name() : options().node_name,
                    .time_ns = monotonic_to_wall(now),
                    .observed_ns = now - started_at_,
                    .stuck_after_ns = options().stuck_after,
                    .quick = options().pace == Pace::quick,
                    .kernel = host::kernel_release(),
                    .gputrace_version = GPUTRACE_VERSION,
                    .losses = senses_.losses()};
  const bool any_probed = senses_.calls && !table_.all().empty();
  snapshot.processes =
      table_.describe(any_probed ? senses_.calls->read_counters()
                                 : std::map<probes::Slot, probes::ProcessCounters>(),
                      now, with_timeline);
  const auto add_unseen = [&](int pid, const char* why) {
    snapshot.processes.push_back({.pid = pid, .role = Role::other, .unreadable = why});
  };
  for (const int pid : missing_pids_) add_unseen(pid, "there is no such process");
  if (options().selection.pids.empty()) {
    for (const int pid : discovery_.screening_since(now - kInspectionPatience)) {
      add_unseen(pid, "reading its list of libraries has blocked, so it may be a rank");
    }
  }
  add_process_coverage(table_, probe_problem(), snapshot);
  for (Coverage& feature : senses_.coverage()) snapshot.coverage.push_back(std::move(feature));
  if (options().selection.pids.empty() && other_users_problem_)
    snapshot.coverage.push_back({"other_users", false, other_users_problem_});
  monitor_->fill(snapshot);
  nics_.fill(snapshot);
  std::erase_if(snapshot.losses, [](const auto& loss) { return loss.second == 0; });
  return snapshot;
}

bool Collector::Impl::detaches_slowly() const {
  return std::any_of(table_.all().begin(), table_.all().end(), [&](const auto& process) {
    const auto& probes = process->probes().probes();
    return probes && !probes::attaches_together(*senses_.calls, probes->tracee());
  });
}

void Collector::Impl::detach() {
  for (const auto& process : table_.all()) process->probes().retire();
  while (!context_.probe_changes.idle()) {
    pollfd done{context_.probe_changes.fd(), POLLIN, 0};
    ::poll(&done, 1, 100);
    context_.probe_changes.finish();
  }
}

Result<std::unique_ptr<Collector>> Collector::start(const Options& options, Peers peers) {
  Options resolved = options;
  std::vector<int> missing;
  if (const auto found = resolve_pids(resolved.selection.pids, missing); !found)
    return propagate(found);
  auto impl = std::make_unique<Impl>(resolved, peers, std::move(missing));
  if (const auto started = impl->start(); !started) return propagate(started);
  return std::unique_ptr<Collector>(new Collector(std::move(impl)));
}

Collector::Collector(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Collector::~Collector() {
  detach();
}

void Collector::watch(Nanos duration, int wake_fd) {
  impl_->watch(duration, wake_fd);
}

Snapshot Collector::current() {
  return impl_->describe(false);
}

Snapshot Collector::snapshot() {
  impl_->sample_all();
  return impl_->describe(true);
}

std::vector<Notice> Collector::take_notices() {
  return impl_->take_notices();
}

bool Collector::found_gpu_process() const {
  return impl_->found_gpu_process();
}

bool Collector::job_ended() const {
  return impl_->job_ended();
}

bool Collector::detaches_slowly() const {
  return impl_->detaches_slowly();
}

void Collector::detach() {
  impl_->detach();
}

}  // namespace gputrace::collect
