#pragma once

#include <algorithm>

#include "base/clock.h"

namespace gputrace::fleet {

// Allows `burst` at once, and then one every `interval`.
class RateLimit {
 public:
  RateLimit(int burst, Nanos interval) : credit_(burst * interval), interval_(interval) {}

  bool allow(Nanos now) {
    const Nanos spent_to = std::max(spent_to_, now) + interval_;
    if (spent_to - now > credit_) return false;
    spent_to_ = spent_to;
    return true;
  }

 private:
  Nanos credit_;
  Nanos interval_;
  Nanos spent_to_ = 0;
};

}  // namespace gputrace::fleet
