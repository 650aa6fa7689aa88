#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analysis/rank.h"

namespace gputrace::analysis {

struct Member {
  std::size_t rank = 0;  // index in Job::ranks
  int group_rank = 0;
  const Communicator* communicator = nullptr;   // never null: without one, it has nothing set
  const ProcessGroup* process_group = nullptr;  // null where PyTorch has none, or was not read
  Progress progress;
  // The collective that it has called and is blocked in. NCCL counts a call only once its
  // connections stand, so a rank that waits for them would tie with the absent one.
  std::optional<Operation> entering;
  // Whether its GPU has begun the oldest open operation, by NCCL's counters in host memory. Set
  // only where they show a member that has not.
  std::optional<bool> gpu_started;
};

// A communicator, a process group, or both, across ranks.
struct Group {
  std::optional<std::string> communicator;  // its id
  std::optional<std::string> name;          // PyTorch's
  std::string backend = "nccl";
  int size = 0;
  std::vector<Member> members;       // by their rank in it
  bool numbered_by_pytorch = false;  // `called`, `started` and `finished`; otherwise by NCCL
  std::optional<std::uint64_t> least_called;
  std::optional<std::uint64_t> most_called;
  std::optional<std::uint64_t> least_launched;
  std::optional<std::uint64_t> most_finished;

  bool on_gpu() const { return backend == "nccl"; }
  const Member* find(int group_rank) const;
};

// Also fills each rank's `memberships`. `size` is the job's.
std::vector<Group> find_groups(std::vector<Rank>& ranks, std::optional<int> size);

// An operation, with PyTorch's record of it where there is one.
struct GroupCall : Operation {
  const RecordedCall* recorded = nullptr;
};

GroupCall to_group_call(const RecordedCall& call, std::optional<std::uint64_t> sequence);

// The collective with that number, from the members' histories or else from the counts alone. The
// first goes by NCCL's numbers, and the second by those of `Progress::called`.
GroupCall launched_at(const Group& group, std::uint64_t position);
GroupCall called_at(const Group& group, std::uint64_t number);

}  // namespace gputrace::analysis
