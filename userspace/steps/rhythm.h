#pragma once

#include <span>
#include <vector>

#include "steps/beat.h"

namespace gputrace::steps {

struct Step {
  Nanos from = 0;
  Nanos to = 0;

  Nanos length() const { return to - from; }
};

struct Rhythm {
  StepSource source = StepSource::none;
  bool by_optimizer = false;
  std::vector<Step> steps;  // in order; none spans a gap
};

struct Evidence {
  Beats recorded;  // by PyTorch
  Beats probed;    // NCCL's collectives
  Beats graph_launches;
  Beats syncs;
  Updates updates;
  Nanos no_optimizer_until = 0;  // as far as searches have shown
};

// The steps, from the best source that has a rhythm. The optimizer says how many turns of a pattern
// make a step, which with gradient accumulation nothing else does.
Rhythm find_rhythm(const Evidence& evidence);

// The step that `share` of them do not exceed. `steps` is not empty.
Nanos length_at(const std::vector<Step>& steps, double share);

// The last steps that follow each other without a gap. `steps` is not empty.
std::span<const Step> last_run(std::span<const Step> steps);

}  // namespace gputrace::steps
