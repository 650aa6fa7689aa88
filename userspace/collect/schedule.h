#pragma once

#include "collect/options.h"
#include "collect/watched_process.h"

namespace gputrace::collect {

// How often each kind of work is done at a pace.
class Schedule {
 public:
  explicit Schedule(const Options& options);

  // Of listing processes and reading the probes' state. A listing walks every thread of the host,
  // so the more that one took, the longer.
  Nanos tick(Nanos listing_took) const;

  bool counters_due(const WatchedProcess& process, Nanos now) const;
  // `last_activity` is the process's own, or its rank's if it is a worker.
  bool stacks_due(const WatchedProcess& process, Nanos last_activity, Nanos now) const;

  struct ClosedWindow {
    Nanos opened_at = 0;
    Nanos allowed = 0;  // from when the budget allows the next
  };
  // `to_wall` turns these times into the wall clock's.
  Nanos next_window(ClosedWindow last, Nanos last_activity, Nanos to_wall) const;

 private:
  Pace pace_;
  bool always_on_;
  Nanos stuck_after_;
  Nanos tick_;
};

}  // namespace gputrace::collect
