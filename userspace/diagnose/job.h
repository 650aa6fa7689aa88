#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/document.h"

// The view that all rules share: jobs, their ranks, and the communicators that join them. It points
// into the snapshots.
namespace gputrace::diagnose {

enum class RankState {
  unknown,  // we could not look inside it
  exited,
  stopped,
  waiting,  // for its GPU or its peers
  joining,  // waits for a communicator to form
  leaving,  // destroys a communicator
  moving,   // still launches GPU work
  on_host,  // none of these: it runs, or is blocked in, code of its own
};

// A rank's part in one communicator.
struct Seat {
  std::size_t group = 0;  // index in Job::groups
  const Communicator* communicator = nullptr;
};

// A process, or one GPU of a process that drives several.
struct Rank {
  const Snapshot* host = nullptr;
  const Process* process = nullptr;
  std::optional<int> number;  // its global rank
  bool shares_process = false;
  std::vector<const Communicator*> communicators;
  std::vector<Seat> seats;  // of those communicators that can be matched with other ranks'
  std::vector<const Process*> workers;

  RankState state = RankState::unknown;
  const Thread* thread = nullptr;  // the one that best shows what it does
  bool thread_is_guess = false;    // ranks are threads, and we never saw which is whose
  const Call* call = nullptr;      // that it waits in; null if it polls
  Nanos waited_ns = 0;
  bool stuck = false;         // it has waited past the threshold
  bool waits_on_cpu = false;  // at a barrier that involves no GPU

  bool waits() const { return state == RankState::waiting || state == RankState::joining; }
};

struct Member {
  std::size_t rank = 0;  // index in Job::ranks
  const Communicator* communicator = nullptr;
  // Collectives launched, and those that it has called and is blocked in: NCCL counts a call only
  // once its connections stand, so a rank that waits for them would tie with the absent one.
  std::optional<std::uint64_t> called;
};

// One communicator, across ranks.
struct Group {
  std::string id;
  int size = 0;
  std::vector<Member> members;  // by their rank in it
  std::optional<std::uint64_t> least_called;
  std::optional<std::uint64_t> most_called;

  const Member* find(int rank) const;
};

struct Job {
  std::optional<std::string> name;
  std::vector<Rank> ranks;  // by global rank
  std::vector<Group> groups;
  std::optional<int> size;  // ranks in all, seen or not

  bool saw_every_rank() const;
  bool stalled() const;
};

using Ranks = std::vector<const Rank*>;

// Processes that share a communicator id are one job. So are those with the same `job`, or failing
// that the same launcher, unless their ranks collide, as after a restart.
std::vector<Job> find_jobs(const std::vector<Snapshot>& hosts);

// The ranks of one process, each with its state.
std::vector<Rank> ranks_of(const Snapshot& host, const Process& process);

template <typename Predicate>
Ranks ranks_where(const Job& job, Predicate predicate) {
  Ranks found;
  for (const Rank& rank : job.ranks) {
    if (predicate(rank)) found.push_back(&rank);
  }
  return found;
}

// How long a wait on this host must last to count as stuck.
Nanos threshold(const Snapshot& host);

// The time `age` before the snapshot, on its host's clock.
std::optional<Nanos> time_before(const Snapshot& host, Nanos age);

// `later - earlier`, for times from a file, which may be any numbers.
Nanos time_between(Nanos earlier, Nanos later);

std::optional<std::uint64_t> launched_total(const Communicator& communicator);

inline bool is_point_to_point(const Operation& operation) {
  return operation.operation == "Send" || operation.operation == "Recv";
}

// One side of it can finish while the other still waits.
inline bool is_rooted(const Operation& operation) {
  return operation.root || operation.operation == "Broadcast" || operation.operation == "Reduce";
}

// A free, an allocation or a module load: these wait for the whole device without saying so.
bool synchronises_implicitly(const Call& call);

const Thread* main_thread(const Process& process);
const Library* find_library(const Process& process, std::string_view kind);
std::optional<int> environment_number(const Process& process, const std::string& name);

}  // namespace gputrace::diagnose
