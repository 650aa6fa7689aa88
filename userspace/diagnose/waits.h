#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "diagnose/job.h"

// Who waits for whom. Ranks point to the operations that they wait in, and those to the ranks that
// have not launched them, so the graph stays linear where thousands wait for thousands.
namespace gputrace::diagnose {

// What shows that the laggards have not launched the operation, strongest first.
enum class Basis {
  counters,   // NCCL's counts of collectives
  positions,  // an unbroken history of sends and receives
  transfers,  // a network transfer with nothing at its other end
  init,       // they are not in the call that forms the communicator
  stacks,     // only that they are not where the others wait
};

struct Dependency {
  Basis basis = Basis::counters;
  const Group* group = nullptr;  // null for `init`, and may be for `stacks`
  Operation operation;           // as the waiters called it; it has no name where unknown
  Ranks waiters;
  Ranks laggards;
};

class Waits {
 public:
  explicit Waits(const Job& job);

  const std::vector<Dependency>& all() const { return dependencies_; }
  std::vector<const Dependency*> held_up_by(const Rank& rank) const;
  bool depends(const Rank& rank) const { return !waits_in_[index(rank)].empty(); }

  // Ranks that others wait for, and that wait for nobody.
  const Ranks& roots() const { return roots_; }
  // Those that wait for any of `ranks`, directly or through others.
  Ranks victims_of(const Ranks& ranks) const;

  struct Step {
    const Rank* rank;
    const Dependency* waits_in;  // which the rank of the next step has not launched
  };
  const std::vector<Step>& cycle() const { return cycle_; }

  // Ranks that are behind only because their host's report is older than the stall.
  const Ranks& stale() const { return stale_; }

 private:
  std::size_t index(const Rank& rank) const { return &rank - job_.ranks.data(); }
  void add(std::vector<Dependency> dependencies);
  void resolve();

  const Job& job_;
  std::vector<Dependency> dependencies_;
  std::vector<std::vector<std::size_t>> waits_in_;  // for each rank
  std::vector<std::vector<std::size_t>> holds_up_;
  Ranks roots_;
  Ranks stale_;
  std::vector<Step> cycle_;
};

// The collective at `position`, from the member's history or else from the counts alone.
Operation collective_at(const Group& group, std::uint64_t position);

// It failed, or was ended, long after its last collective.
bool died_after_a_stall(const Rank& rank);

// It did so while ahead of a peer, as when a watchdog times out. That makes it a victim.
bool gave_up(const Job& job, const Rank& rank);

// Marks ranks as waiting that show no stuck call: those that poll for a collective which a peer has
// not launched, and those at a CPU barrier. For jobs in which nothing else is stuck.
void infer_waits(Job& job);

// The sources of dependencies, in dependencies.cpp.
std::vector<Dependency> collective_dependencies(const Job& job, Ranks& stale);
std::vector<Dependency> peer_dependencies(const Job& job, std::string_view operation);
std::vector<Dependency> init_dependencies(const Job& job);
std::vector<Dependency> replay_dependencies(const Job& job);
std::vector<Dependency> stack_dependencies(const Job& job);

}  // namespace gputrace::diagnose
