#include "collect/call_evidence.h"

#include <algorithm>

namespace gputrace::collect {

std::optional<CallEvidence> weigh(const Sighting& sighting,
                                  const std::optional<CallEvidence>& before) {
  if (sighting.entered) {
    return CallEvidence{sighting, *sighting.entered, true, *sighting.entered};
  }
  if (sighting.last_entry >= sighting.not_before) return std::nullopt;

  CallEvidence evidence{sighting, sighting.not_after, false, sighting.not_after};
  if (sighting.entries_since && *sighting.entries_since <= sighting.not_before) {
    evidence.proven_since = std::max(*sighting.entries_since, sighting.last_entry);
  }
  if (before && sighting.last_entry <= before->last.last_entry) {
    if (sighting.callers != before->last.callers) {
      // Another call, though the probe was silent: trust the stack, and claim the less.
      evidence.proven_since = std::max(evidence.proven_since, before->last.not_after);
    } else {
      const bool unbroken = evidence.proven_since <= before->last.not_before;
      if (sighting.lay_still || unbroken) {
        evidence.proven_since = before->proven_since;
        evidence.saw_entry = before->saw_entry;
      }
      if (sighting.locals == before->last.locals) evidence.alike_since = before->alike_since;
    }
  }
  evidence.alike_since = std::min(evidence.alike_since, evidence.proven_since);
  return evidence;
}

}  // namespace gputrace::collect
