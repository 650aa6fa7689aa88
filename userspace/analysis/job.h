#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "analysis/group.h"
#include "analysis/rank.h"
#include "analysis/waits.h"

// The entry point of the analysis: jobs, their ranks and groups, who waits for whom, and what state
// that leaves each job in. Rules and reports take these as they are.
namespace gputrace::analysis {

struct Job {
  std::string id;
  std::optional<std::string> name;  // its processes' `job`
  std::vector<Rank> ranks;          // by global rank
  std::vector<Group> groups;
  std::optional<int> size;  // ranks in all, seen or not
  Waits waits;

  JobState state = JobState::unknown;
  // For how long it has not advanced, at least. Null unless that is past the threshold.
  std::optional<Nanos> stalled_ns;
  // PyTorch or the scheduler shows that it began well before we came.
  bool stall_is_proven = false;
  // No rank is known to have failed, and none is stuck or behind. Without root, statuses may be
  // unknown, and a job that caught up and finished since our last reading looks the same.
  bool may_have_ended_well = false;
  std::optional<JobSteps> steps;

  bool saw_every_rank() const { return !size || *size == static_cast<int>(ranks.size()); }
  // A rank has waited for its GPU or its peers past the threshold.
  bool has_stuck_rank() const;
  const Group& group_of(const Membership& membership) const { return groups[membership.group]; }
  const Member& member_of(const Membership& membership) const {
    return group_of(membership).members[membership.member];
  }
};

std::vector<Job> find_jobs(const std::vector<Snapshot>& hosts);

// The jobs as the document has them. `hosts` are those that they were found in.
std::vector<JobStatus> statuses_of(const std::vector<Job>& jobs,
                                   const std::vector<Snapshot>& hosts);

template <typename Predicate>
Ranks ranks_where(const Job& job, Predicate predicate) {
  Ranks found;
  for (const Rank& rank : job.ranks) {
    if (std::invoke(predicate, rank)) found.push_back(&rank);
  }
  return found;
}

inline Ranks ranks_in(const Job& job, RankState state) {
  return ranks_where(job, [state](const Rank& rank) { return rank.state == state; });
}

}  // namespace gputrace::analysis
