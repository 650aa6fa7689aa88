#include "collect/probe_driver.h"

#include <algorithm>

#include "probes/queries.h"

namespace gputrace::collect {

bool ProbeDriver::lacks(const Profile& profile) const {
  if (!program_ || profile.found.libraries.empty()) return false;
  const auto same_plan = [](const auto& a, const auto& b) { return a.plan == b.plan; };
  return !profile_ || profile_->space->tid() != profile.space->tid() ||
         !std::equal(profile.found.libraries.begin(), profile.found.libraries.end(),
                     profile_->found.libraries.begin(), profile_->found.libraries.end(), same_plan);
}

std::optional<Nanos> ProbeDriver::window_allowed() const {
  return probes_ && !busy() ? probes_->window_due() : std::nullopt;
}

bool ProbeDriver::clearing_is_due(Nanos now) const {
  return attached() && !busy() && !progress_->clearing && clearing_due_ <= now;
}

// Silence says nothing while the window is closed.
bool ProbeDriver::queries_are_due(Nanos last_activity, Nanos now) const {
  if (!attached() || busy() || window_allowed()) return false;
  const auto due = probes_->queries_due();
  const Nanos silent_for = now - std::max(last_activity, window_opened_at_);
  return due && *due <= now && silent_for >= program_->options().slow_call / 3;
}

void ProbeDriver::change(std::function<Result<>(probes::ProcessProbes&)> step,
                         std::function<void(Progress&)> done) {
  ++progress_->changes;
  workers_->submit(
      [probes = probes_, progress = progress_, step = std::move(step), done = std::move(done)] {
        return [progress, done, result = step(*probes)] {
          --progress->changes;
          if (!result && result.error().code != ESRCH) progress->problem = result.error().message;
          if (done) done(*progress);
        };
      });
}

void ProbeDriver::attach(std::shared_ptr<const Profile> profile) {
  const probes::Tracee tracee{pid_, profile->space->tid()};
  if (probes_ && probes_->tracee().tid != tracee.tid) retire();
  profile_ = std::move(profile);
  clearing_due_ = 0;
  if (!probes_) {
    auto created = probes::ProcessProbes::create(program_, tracee);
    if (!created) {
      progress_->problem = created.error().message;
      return;
    }
    probes_ = std::move(*created);
    follow_python(python_);
    window_opened_at_ = monotonic_now();
    first_attached_ = first_attached_.value_or(window_opened_at_);
  }
  std::vector<probes::TracedLibrary> libraries;
  left_out_.reset();
  for (const probes::TracedLibrary& library : profile_->found.libraries) {
    // The kernel would wait for the user's FUSE server while it holds up every fork on the host.
    if (library.module.elf->fd() >= 0) {
      libraries.push_back(library);
    } else {
      left_out_ = library.module.path + " is on its user's own FUSE mount: read, but not probed";
    }
  }
  const bool any = !libraries.empty();
  change(
      [libraries = std::move(libraries)](probes::ProcessProbes& probes) {
        Result<> all;
        for (const probes::TracedLibrary& library : libraries) {
          if (auto one = probes.attach(library); !one) all = std::move(one);
        }
        return all;
      },
      [any](Progress& progress) {
        progress.has_news = progress.attached = any && !progress.problem;
      });
}

void ProbeDriver::open_window() {
  window_opened_at_ = monotonic_now();
  change(&probes::ProcessProbes::open_window);
}

void ProbeDriver::cut_back() {
  if (!probes_ || std::exchange(progress_->cutting, true)) return;
  change(&probes::ProcessProbes::cut_back, [](Progress& progress) { progress.cutting = false; });
}

void ProbeDriver::start_timing(probes::FunctionId id) {
  change([id](probes::ProcessProbes& probes) { return probes.start_timing(id); });
}

// Not a change: windows go on meanwhile, and our own probes are none the worse if it fails.
void ProbeDriver::clear_leftovers(Nanos period) {
  clearing_due_ = monotonic_now() + period;
  progress_->clearing = true;
  workers_->submit([probes = probes_, space = profile_->space, progress = progress_, period] {
    std::ignore = probes->clear_leftovers(*space, period / 2);
    return [progress] { progress->clearing = false; };
  });
}

void ProbeDriver::attach_queries() {
  queries_since_ = queries_since_.value_or(monotonic_now());
  change(&probes::ProcessProbes::attach_queries);
}

void ProbeDriver::on_activity(Nanos time) {
  if (!queries_since_ || time <= *queries_since_) return;
  queries_since_.reset();
  change(&probes::ProcessProbes::detach_queries);
}

std::optional<std::string_view> ProbeDriver::polled_by(const gt_thread_calls& thread) const {
  if (!queries_since_) return std::nullopt;
  return probes::polled_query(thread.pending, *queries_since_,
                              probes_->queries_detached_at().value_or(monotonic_now()));
}

void ProbeDriver::follow_python(const gt_python& python) {
  python_ = python;
  if (probes_) program_->process(probes_->slot()).log.python = python;
}

void ProbeDriver::retire() {
  queries_since_.reset();
  profile_.reset();
  if (!probes_) return;
  earlier_ = summarise(program_->read_counters(probes_->slot())[probes_->slot()]);
  for (CallStats& calls : earlier_.calls) calls.idle_ns.reset();
  change([](probes::ProcessProbes& probes) {
    probes.detach();
    return Result<>();
  });
  probes_.reset();
}

probes::CallSummary ProbeDriver::summarise(const probes::ProcessCounters& counters) const {
  probes::CallSummary summary = probes::summarise_calls(*program_, probes_->gates(), counters);
  summary.probe_time += earlier_.probe_time;
  for (const CallStats& earlier : earlier_.calls) {
    const auto same =
        std::find_if(summary.calls.begin(), summary.calls.end(),
                     [&](const CallStats& calls) { return calls.function == earlier.function; });
    if (same != summary.calls.end()) {
      accumulate(*same, earlier);
    } else {
      summary.calls.push_back(earlier);
    }
  }
  return summary;
}

void ProbeDriver::describe(Process& process,
                           const std::map<probes::Slot, probes::ProcessCounters>& counters,
                           Nanos until) const {
  if (!first_attached_) return;
  const auto own = probes_ ? counters.find(probes_->slot()) : counters.end();
  probes::CallSummary summary = own != counters.end() ? summarise(own->second) : earlier_;
  process.calls = std::move(summary.calls);
  process.overhead = static_cast<double>(summary.probe_time) /
                     static_cast<double>(std::max<Nanos>(until - *first_attached_, 1));
  if (attached()) process.idle_ns = summary.idle_ns ? summary.idle_ns : process.observed_ns;
}

}  // namespace gputrace::collect
