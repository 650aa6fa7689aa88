#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "model/steps.h"

// What a rhythm is found in. Times are by the wall clock, as the Flight Recorder's are.
namespace gputrace::steps {

// What the beats of one call share.
struct BeatLabel {
  std::optional<std::string> group;
  std::optional<std::string> communicator;
  std::string backend;
  CollectiveKind kind;
};

// A collective, a graph launch or a sync, when it was called.
struct Beat {
  Nanos time = 0;
  std::uint32_t exact = 0;     // equal for the same call with the same sizes
  std::uint32_t loose = 0;     // equal whatever its sizes
  std::uint64_t sequence = 0;  // of a collective in its group; 0 where it has none
  bool after_gap = false;      // some may have been missed just before it
  std::shared_ptr<const BeatLabel> label;
};

using Beats = std::deque<Beat>;

// The optimizer's count of updates rose to `count` at some moment between `after` and `by`.
struct Update {
  Nanos after = 0;
  Nanos by = 0;
  std::uint64_t count = 0;
};

using Updates = std::deque<Update>;

}  // namespace gputrace::steps
