#pragma once

#include <cstddef>
#include <vector>

#include "base/clock.h"

namespace gputrace::probes {

// What depends on a probe: only its function's own figures, a job's steps, or its collectives.
enum class Worth { latency, rhythm, history };

// What one permanently attached probe cost over some interval.
struct ProbeCost {
  std::size_t probe = 0;
  Nanos cost = 0;
  Worth worth = Worth::latency;
};

// The probes to attach only part of the time, so that the rest cost no more than `allowance`: the
// least worth and the dearest first. None that cost under `negligible`, which over a
// short interval says nothing about a rate.
std::vector<std::size_t> choose_to_sample(std::vector<ProbeCost> costs, Nanos allowance,
                                          Nanos negligible);

}  // namespace gputrace::probes
