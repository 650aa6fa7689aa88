#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/place.h"
#include "model/process_group.h"

// How long a job's steps take, and where that time goes. Long lists of times are in microseconds,
// which halves them.
namespace gputrace {

// What a rank's thread does at one moment. `blocked` is any other wait: a sleep, a file, a lock.
enum class Phase { unknown, data, gpu, peers, python, native, blocked };
constexpr auto enum_names(Phase /*tag*/) {
  return std::to_array<std::string_view>(
      {"unknown", "data", "gpu", "peers", "python", "native", "blocked"});
}
inline constexpr std::array kPhases{Phase::data,   Phase::gpu,    Phase::peers,
                                    Phase::python, Phase::native, Phase::blocked};

// Each phase's share of the time.
struct Split {
  double data = 0;
  double gpu = 0;
  double peers = 0;
  double python = 0;
  double native = 0;
  double blocked = 0;

  // `unknown` counts as `blocked`.
  double& operator[](Phase phase);
  double operator[](Phase phase) const;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(data);
    GPUTRACE_FIELD(gpu);
    GPUTRACE_FIELD(peers);
    GPUTRACE_FIELD(python);
    GPUTRACE_FIELD(native);
    GPUTRACE_FIELD(blocked);
  }
};

// A line of the user's code, and the share of the time that one phase takes there.
struct StepLine {
  Open<Phase> phase;
  double share = 0;
  Place place;
  // Where `place` asks a loader for a batch: the user's line inside it that takes longest.
  std::optional<Place> inner_place;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(phase);
    GPUTRACE_FIELD(share);
    GPUTRACE_FIELD(place);
    GPUTRACE_FIELD(inner_place);
  }
};

// What the sampled steps that took longer than usual did with the extra time.
struct SlowSteps {
  std::uint32_t count = 0;
  double cpu_wait = 0;           // the share of it for which the thread was ready, but had no core
  std::optional<StepLine> line;  // that has most of it, waits for peers aside

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(count);
    GPUTRACE_FIELD(cpu_wait);
    GPUTRACE_FIELD(line);
  }
};

// A node of the tree of sampled stacks. Its parent, the caller, comes before it.
struct SampledFrame {
  std::optional<std::uint32_t> parent;
  std::string function;
  std::uint32_t file = 0;  // an index into `files`
  std::optional<int> line;
  std::uint32_t samples = 0;  // that ended here, or in a callee that was left out

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(parent);
    GPUTRACE_FIELD(function);
    GPUTRACE_FIELD(file);
    GPUTRACE_FIELD(line);
    GPUTRACE_FIELD(samples);
  }
};

// From samples of the Python stack of the thread that runs the steps.
struct StepProfile {
  static constexpr std::uint32_t kFewestSamples = 20;  // that say anything

  std::uint32_t samples = 0;
  std::uint32_t steps = 0;  // whole ones that they cover; with 0 they are of all the time watched
  Split split;
  double cpu_wait = 0;          // ready to run but without a core, in whatever phase
  std::vector<StepLine> lines;  // the top few of each phase, longest first
  std::optional<SlowSteps> slow_steps;
  std::vector<std::string> files;
  std::vector<SampledFrame> frames;  // of every sample since the watch began

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(samples);
    GPUTRACE_FIELD(steps);
    GPUTRACE_FIELD(split);
    GPUTRACE_FIELD(cpu_wait);
    GPUTRACE_FIELD(lines);
    GPUTRACE_FIELD(slow_steps);
    GPUTRACE_FIELD(files);
    GPUTRACE_FIELD(frames);
  }
};

struct CollectiveKind {
  std::string operation;
  std::optional<std::uint64_t> bytes;  // the larger of its input and its output

  auto operator<=>(const CollectiveKind&) const = default;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(operation);
    GPUTRACE_FIELD(bytes);
  }
};

// When a member called the latest collectives of one group, with none missing.
struct CallTimes {
  std::optional<std::string> group;         // the `name` of a ProcessGroup, with its `backend`; or
  std::optional<std::string> communicator;  // the `address` of a Communicator
  std::string backend;
  std::uint64_t first = 0;  // its number, which is the same on every member
  Nanos first_time_ns = 0;
  std::vector<std::uint32_t> gaps_us;  // from each call to the next
  std::vector<CollectiveKind> kinds;
  std::vector<CallRun> runs;  // over `kinds`

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(group);
    GPUTRACE_FIELD(communicator);
    GPUTRACE_FIELD(backend);
    GPUTRACE_FIELD(first);
    GPUTRACE_FIELD(first_time_ns);
    GPUTRACE_FIELD(gaps_us);
    GPUTRACE_FIELD(kinds);
    GPUTRACE_FIELD(runs);
  }
};

// What marks the ends of the steps.
enum class StepSource { none, collectives, graph_launches, syncs, optimizer };
constexpr auto enum_names(StepSource /*tag*/) {
  return std::to_array<std::string_view>(
      {"none", "collectives", "graph_launches", "syncs", "optimizer"});
}

// One process's steps. Where no rhythm was found, `count` is 0 and the times are null.
struct Steps {
  std::uint32_t count = 0;
  std::optional<Nanos> p50_ns;
  std::optional<Nanos> p99_ns;
  std::optional<Nanos> mean_ns;
  Open<StepSource> source;
  // A step is one update by the optimizer. Otherwise it is the shortest pattern that repeats.
  bool by_optimizer = false;
  std::optional<Nanos> recent_time_ns;   // when the first of `recent_us` began
  std::vector<std::uint32_t> recent_us;  // the latest steps, one after another
  std::optional<StepProfile> profile;
  std::vector<CallTimes> collectives;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(count);
    GPUTRACE_FIELD(p50_ns);
    GPUTRACE_FIELD(p99_ns);
    GPUTRACE_FIELD(mean_ns);
    GPUTRACE_FIELD(source);
    GPUTRACE_FIELD(by_optimizer);
    GPUTRACE_FIELD(recent_time_ns);
    GPUTRACE_FIELD(recent_us);
    GPUTRACE_FIELD(profile);
    GPUTRACE_FIELD(collectives);
  }
};

// A rank's steps, set against its peers'.
struct RankSteps {
  // The share of the time for which most of a group had called a collective, and it had not.
  std::optional<double> late_share;
  // Its profile's, with as much of `gpu` moved to `peers` as it was ahead of the last of them.
  std::optional<Split> split;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(late_share);
    GPUTRACE_FIELD(split);
  }
};

struct Straggler {
  std::uint32_t rank_index = 0;  // in the job's `ranks`
  double cost = 0;               // the share of the job's time
  Nanos late_ns = 0;             // the median, when it is late
  std::uint32_t steps = 0;       // that were compared
  // In how many of them. Null where only the samples show it, as they do if it is late in most.
  std::optional<std::uint32_t> late_steps;
  std::optional<StepLine> line;  // where it spends the time

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(rank_index);
    GPUTRACE_FIELD(cost);
    GPUTRACE_FIELD(late_ns);
    GPUTRACE_FIELD(steps);
    GPUTRACE_FIELD(late_steps);
    GPUTRACE_FIELD(line);
  }
};

// The collectives of one group, operation and size.
struct CollectiveLateness {
  std::uint32_t group_index = 0;  // in the job's `groups`
  CollectiveKind kind;
  std::uint32_t count = 0;
  // For each of the group's `members`: its mean lag behind the median member.
  std::vector<std::optional<std::uint32_t>> late_us;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(group_index);
    GPUTRACE_FIELD(kind);
    GPUTRACE_FIELD(count);
    GPUTRACE_FIELD(late_us);
  }
};

// The times are those of the median rank, and null if no rank has a rhythm.
struct JobSteps {
  std::optional<Nanos> p50_ns;
  std::optional<Nanos> p99_ns;
  std::optional<Nanos> mean_ns;
  std::optional<Split> split;  // the mean over the ranks
  // The longest phase's top line, with the share of the whole phase.
  std::optional<StepLine> main_line;
  double main_line_part = 1;          // of that phase, which is spent on that line
  bool split_is_of_steps = false;     // or else of the time watched
  std::vector<Straggler> stragglers;  // the dearest first
  std::vector<CollectiveLateness> collectives;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(p50_ns);
    GPUTRACE_FIELD(p99_ns);
    GPUTRACE_FIELD(mean_ns);
    GPUTRACE_FIELD(split);
    GPUTRACE_FIELD(main_line);
    GPUTRACE_FIELD(main_line_part);
    GPUTRACE_FIELD(split_is_of_steps);
    GPUTRACE_FIELD(stragglers);
    GPUTRACE_FIELD(collectives);
  }
};

// "waits for the loader", "runs Python".
std::string_view phase_verb(Phase phase);

// "at train.py:41", or "at train.py:41 (in it, mostly data.py:12)".
std::string describe_where(const StepLine& line);

// "62% of each step waits for the loader, at train.py:41." Empty without a `main_line`.
std::string describe_main_line(const JobSteps& steps);

}  // namespace gputrace
