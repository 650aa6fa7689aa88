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

  // Once the budget allows one.
  bool window_due(const WatchedProcess& process, Nanos now) const;

 private:
  bool always_on_;
  Nanos stuck_after_;
  Nanos tick_;
};

}  // namespace gputrace::collect
