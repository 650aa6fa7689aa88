#pragma once

#include <atomic>
#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "ebpf/libbpf.h"
#include "gputrace/calls.h"
#include "model/document.h"
#include "probes/plan.h"

struct calls_bpf;

namespace gputrace::probes {

using Slot = std::uint16_t;
using FunctionId = std::uint16_t;

struct ProgramOptions {
  double budget = 0;            // share of a thread's time; 0 for no limit
  Nanos burst = kSecond;        // a thread may spend at once what the budget allows in this time
  double standing_share = 0.5;  // of what may be spent, the most for probes that stay attached
  Nanos slow_call = kSecond;    // the return of a longer call is always reported
  std::uint32_t ring_bytes = 1 << 20;
  bool report_every_return = false;
  bool force_perf_uprobes = false;
  bool use_return_probes = false;
};

struct FunctionInfo {
  std::string symbol;
  const Function* row = nullptr;
  Api api = Api::cuda;
};

// The kernel's counters for one function of one process, summed over threads.
struct Counters {
  gt_stats stats{};
  std::map<int, std::uint64_t> errors;
};
using ProcessCounters = std::map<FunctionId, Counters>;

// The loaded programs and maps of calls.bpf.c, which all traced processes share. Safe to use from
// many threads, except that only one may drain the events.
class CallProgram {
 public:
  using EventReader = std::function<void(const gt_call_event&)>;
  static Result<std::shared_ptr<CallProgram>> load(const ProgramOptions& options,
                                                   EventReader reader);
  ~CallProgram();

  const ProgramOptions& options() const { return options_; }
  std::vector<Coverage> coverage() const;
  std::map<std::string, std::uint64_t> losses() const;

  // The program to attach with uprobe_multi, if that works here, and the one for perf events.
  std::optional<int> multi_program() const;
  Result<int> perf_program();
  bool may_use_return_probes() const { return !return_probe_problem_; }

  std::optional<Slot> claim_slot();
  // Call once no link of the slot is left.
  void release_slot(Slot slot);
  gt_process& process(Slot slot) const { return processes_[slot]; }
  std::uint32_t new_epoch() { return ++epoch_; }

  // `copy` tells apart several copies of one library in a process.
  std::optional<FunctionId> identify(const PlannedFunction& function, Api api, int copy);
  const FunctionInfo& function(FunctionId id) const;

  // In a tight loop.
  void set_trap_cost(gt_trap trap, Nanos cost);
  // The share of a thread's time that hits may take in the long run, and how much at once.
  double spending_rate() const;
  Nanos most_credit() const;

  std::map<Slot, ProcessCounters> read_counters(std::optional<Slot> only = std::nullopt) const;
  // The threads of these processes that have made a call, and perhaps those of others.
  std::vector<gt_thread_calls> read_threads(std::span<const int> pids) const;
  // What a process's log refers to. Null once it has been evicted.
  std::optional<gt_launch_site> launch_site(Slot slot, std::uint64_t hash) const;
  std::optional<gt_kernel> kernel(Slot slot, std::uint64_t handle) const;
  ebpf::Ring& events() { return *events_; }

 private:
  explicit CallProgram(const ProgramOptions& options) : options_(options) {}
  void configure();

  ProgramOptions options_;
  std::optional<std::string> multi_problem_;
  std::optional<std::string> return_probe_problem_;
  calls_bpf* skeleton_ = nullptr;
  gt_process* processes_ = nullptr;

  std::optional<ebpf::Ring> events_;
  std::atomic<std::uint32_t> epoch_ = 0;

  mutable std::mutex mutex_;
  UniqueFd perf_copy_;
  std::bitset<GT_MAX_PROCESSES> slots_;
  Slot last_slot_ = 0;
  std::map<std::pair<std::string, int>, FunctionId> ids_;
  std::deque<FunctionInfo> functions_;
};

}  // namespace gputrace::probes
