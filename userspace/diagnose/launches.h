#pragma once

#include "diagnose/words.h"

namespace gputrace::diagnose {

// Adds what these ranks last launched, and from where, to a finding about GPUs that do not finish.
// Returns whether that went into its summary.
bool tell_of_launches(const Job& job, const Ranks& ranks, Finding& finding);

}  // namespace gputrace::diagnose
