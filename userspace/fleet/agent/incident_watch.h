#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fleet/agent/incident.h"
#include "fleet/agent/rate_limit.h"
#include "fleet/jobs.h"

namespace gputrace::fleet {

struct IncidentChange {
  enum class Type {
    opened,     // or became a worse kind: save it, and tell
    refreshed,  // save it again
    cleared,    // the job runs again
    ended,      // the job is gone
  };
  Type type;
  Incident incident;
  Nanos lasted_ns = 0;
};

// Decides when there is evidence to save. Give it the host's state about once a second.
class IncidentWatch {
 public:
  explicit IncidentWatch(Nanos stuck_after) : stuck_after_(stuck_after) {}

  // `now` is monotonic.
  std::vector<IncidentChange> update(const Snapshot& host, const std::vector<JobStatus>& jobs,
                                     Nanos now);

  // Crashes and faults that came too fast to be saved, since the last call.
  std::uint64_t take_dropped() { return std::exchange(dropped_, 0); }

 private:
  enum Symptom : unsigned { kStalled = 1, kCollectivesQuiet = 2, kCallsQuiet = 4 };

  struct OpenIncident {
    Incident incident;
    Nanos opened = 0;
    Nanos last_held = 0;  // when all of `symptoms` were last seen
    unsigned symptoms = 0;
    std::optional<Nanos> refresh_at;  // it is saved once more, after a longer look
    bool sealed = false;  // the job is being killed: what is saved is better than what is left
  };
  struct Track {
    unsigned symptoms = 0;
    bool gone = false;
    std::set<std::pair<int, std::optional<Nanos>>> ended;  // pid and start time
    std::optional<OpenIncident> open;
  };

  unsigned symptoms_of(const JobStatus& job) const;
  void follow(Track& track, const JobStatus& job);
  void note_endings(Track& track, const JobStatus& job);
  void note_onset(Track& track, const JobStatus& job, unsigned onset);
  void open(Track& track, IncidentKind kind, const std::string& job);
  void close(Track& track, IncidentChange::Type type);
  void follow_faults(const Snapshot& host);

  Nanos stuck_after_;
  std::map<std::string, Track> tracks_;
  std::map<std::string, std::uint64_t> fault_counts_;
  RateLimit crash_limit_{10, 10 * kSecond};
  RateLimit exit_limit_{10, 10 * kSecond};
  RateLimit fault_limit_{2, kMinute};
  std::uint64_t dropped_ = 0;

  // Of the update under way.
  Nanos now_ = 0;
  Nanos wall_ = 0;
  std::vector<IncidentChange> changes_;
};

}  // namespace gputrace::fleet
