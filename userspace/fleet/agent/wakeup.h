#pragma once

#include "base/result.h"
#include "base/unique_fd.h"

namespace gputrace::fleet {

// One descriptor that becomes readable on SIGINT, SIGTERM or SIGHUP, or when another thread rings.
class Wakeup {
 public:
  // Blocks those signals, so call it before any thread starts.
  static Result<Wakeup> open();

  int fd() const { return either_.get(); }
  void ring() const;
  // Makes it unreadable again. True if a signal asked us to stop.
  bool take() const;

 private:
  UniqueFd signals_;
  UniqueFd bell_;
  UniqueFd either_;
};

}  // namespace gputrace::fleet
