#pragma once

#include <vector>

#include "model/call_event.h"
#include "model/calls.h"
#include "probes/process_probes.h"

namespace gputrace::probes {

struct CallSummary {
  std::vector<CallStats> calls;  // by name
  Nanos probe_time = 0;          // hits times their cost
  // For how long it has surely made no call of the table: time with a probe detached does not
  // count.
  std::optional<Nanos> idle_ns;
};

CallSummary summarise_calls(const CallProgram& program, const Gates& gates,
                            const ProcessCounters& counters);

// The bounds of a bucket of gt_stats.
Bucket bucket_bounds(int index);

CallEvent to_call_event(const CallProgram& program, const gt_call_event& event, int pid);

}  // namespace gputrace::probes
