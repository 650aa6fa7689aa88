#include "fleet/agent/incident_watch.h"

#include <fmt/format.h>

namespace gputrace::fleet {
namespace {

// Long enough for a waiting rank's call to be confirmed as stuck, so that its host saves a stall
// and not first a pause.
constexpr Nanos kPauseDelay = 2 * kSecond;
// PyTorch's watchdog frees the stuck call a moment before it aborts the process.
constexpr Nanos kClearAfter = 2 * kSecond;

}  // namespace

std::vector<IncidentChange> IncidentWatch::update(const Snapshot& host,
                                                  const std::vector<JobStatus>& jobs, Nanos now) {
  now_ = now;
  wall_ = host.time_ns.value_or(0);
  std::map<std::string, Track> tracks;
  for (const JobStatus& job : jobs) {
    if (auto known = tracks_.extract(job.id)) tracks.insert(std::move(known));
    follow(tracks[job.id], job);
  }
  for (auto& [id, forgotten] : tracks_) close(forgotten, IncidentChange::Type::ended);
  tracks_ = std::move(tracks);
  follow_faults(host);
  return std::exchange(changes_, {});
}

// With every rank on this host, quiet without a stuck call is only an idle job.
unsigned IncidentWatch::symptoms_of(const JobStatus& job) const {
  if (job.live == 0) return 0;
  const auto quiet = [&](std::optional<Nanos> idle) {
    return job.spans_hosts && idle >= stuck_after_ + kPauseDelay;
  };
  return (job.stalled ? kStalled : 0U) | (quiet(job.collectives_idle_ns) ? kCollectivesQuiet : 0U) |
         (quiet(job.calls_idle_ns) ? kCallsQuiet : 0U);
}

void IncidentWatch::follow(Track& track, const JobStatus& job) {
  note_endings(track, job);
  const unsigned symptoms = symptoms_of(job);
  const unsigned onset = symptoms & ~std::exchange(track.symptoms, symptoms);
  if (onset != 0) note_onset(track, job, onset);
  if (!track.open) return;
  if (job.live == 0) return close(track, IncidentChange::Type::ended);

  OpenIncident& open = *track.open;
  if (open.symptoms == 0 || (open.symptoms & ~symptoms) != 0) {
    // After a death, the survivors take a while to stall or to be killed.
    const bool after_death = open.sealed || open.symptoms == 0;
    if (now_ - open.last_held >= kClearAfter + (after_death ? 2 * stuck_after_ : 0)) {
      close(track, IncidentChange::Type::cleared);
    }
    return;
  }
  open.last_held = now_;
  if (open.refresh_at && !open.sealed && now_ >= *open.refresh_at) {
    open.refresh_at.reset();
    changes_.push_back({IncidentChange::Type::refreshed, open.incident});
  }
}

void IncidentWatch::note_endings(Track& track, const JobStatus& job) {
  const auto before = std::exchange(track.ended, {});
  const auto is_news = [&](const Process* process) {
    const std::pair key(process->pid, process->start_time_ns);
    track.ended.insert(key);
    return !before.contains(key);
  };
  bool crashed = false;
  bool exited = false;
  for (const Process* process : job.crashed) crashed |= is_news(process);
  for (const Process* rank : job.ranks)
    exited |= rank->state == ProcessState::exited && is_news(rank);
  const bool just_gone = !std::exchange(track.gone, job.live == 0) && track.gone;

  if (crashed && (!track.open || !track.open->incident.is_alarming())) {
    if (crash_limit_.allow(now_)) return open(track, IncidentKind::crash, job.id);
    ++dropped_;
  }
  if (track.open) {
    track.open->sealed |= exited && track.open->symptoms != 0;
  } else if (just_gone && job.spans_hosts && exit_limit_.allow(now_)) {
    open(track, IncidentKind::exit, job.id);
  }
}

void IncidentWatch::note_onset(Track& track, const JobStatus& job, unsigned onset) {
  const IncidentKind kind = (onset & kStalled) != 0 ? IncidentKind::stall : IncidentKind::pause;
  if (!track.open) {
    open(track, kind, job.id);
  } else if (track.open->sealed) {
    return;
  } else if (kind > track.open->incident.kind) {
    track.open->incident.kind = kind;
    track.open->refresh_at = now_ + stuck_after_;
    changes_.push_back({IncidentChange::Type::opened, track.open->incident});
  } else if (!track.open->refresh_at) {
    changes_.push_back({IncidentChange::Type::refreshed, track.open->incident});
  }
  track.open->symptoms |= onset;
}

void IncidentWatch::open(Track& track, IncidentKind kind, const std::string& job) {
  track.open = OpenIncident{.incident = {kind, job, wall_},
                            .opened = now_,
                            .last_held = now_,
                            .refresh_at = now_ + stuck_after_};
  changes_.push_back({IncidentChange::Type::opened, track.open->incident});
}

void IncidentWatch::close(Track& track, IncidentChange::Type type) {
  if (!track.open) return;
  changes_.push_back({type, track.open->incident, now_ - track.open->opened});
  track.open.reset();
}

void IncidentWatch::follow_faults(const Snapshot& host) {
  std::map<std::string, std::uint64_t> counts;
  for (const KernelEvent& event : host.kernel_events) {
    // Without a device it is about some process, which has its own incident if it is ours.
    if (!event.seen_live || event.severity != Severity::error) continue;
    if (!event.pci && (event.pid || event.process_name)) continue;
    counts[fmt::format("{} {} {}", event.kind, event.pci.value_or(""), event.code.value_or(""))] +=
        event.count;
  }
  bool grew = false;
  for (const auto& [key, count] : counts) grew |= count > fault_counts_[key];
  fault_counts_ = std::move(counts);
  if (!grew) return;
  if (fault_limit_.allow(now_)) {
    changes_.push_back({IncidentChange::Type::opened, {IncidentKind::fault, "", wall_}});
  } else {
    ++dropped_;
  }
}

}  // namespace gputrace::fleet
