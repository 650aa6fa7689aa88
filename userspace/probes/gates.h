#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "probes/call_program.h"

namespace gputrace::probes {

enum class ProbeKind { entry, exit };

gt_work work_of(const Function* row);

// How well one function of a process has been watched.
struct ProbeCoverage {
  std::uint32_t epoch = 0;
  std::optional<Nanos> entries_since;  // every entry since then was seen; null while detached
  double share = 0;                    // of the time, with both entry and exit probed
  double entry_share = 0;
};

// Opens and closes the gates of one process, and remembers for how long each was open. Never
// blocks, so it can be read while an attach is stuck in the kernel.
class Gates {
 public:
  Gates(CallProgram& program, Slot slot) : program_(program), slot_(slot) {}

  void declare(FunctionId id, const PlannedFunction& function, Api api, int copy,
               bool report_first_entry);
  void open(FunctionId id, ProbeKind part, std::uint16_t link);
  void close(FunctionId id, ProbeKind part);

  std::optional<ProbeCoverage> watched(FunctionId id) const;
  // The last moment at which a call that shapes the history of collectives may have been missed.
  Nanos last_gap() const;
  // Every launch since then is in the log. Null while any kind of launch is detached.
  std::optional<Nanos> launches_seen_since() const;
  void note_unprobed_launches() { misses_launches_ = true; }

 private:
  struct Record {
    std::optional<Nanos> first_opened;
    std::optional<Nanos> entries_since;
    std::optional<Nanos> timed_since;
    Nanos entries_before = 0;
    Nanos timed_before = 0;
  };
  void note_change(FunctionId id, Nanos now);
  gt_gate& gate(FunctionId id) const { return program_.process(slot_).gates[id]; }

  CallProgram& program_;
  Slot slot_;
  mutable std::mutex mutex_;
  std::map<FunctionId, Record> records_;
  int history_gates_closed_ = 0;
  Nanos last_gap_ = 0;
  std::atomic<bool> misses_launches_ = false;
};

}  // namespace gputrace::probes
