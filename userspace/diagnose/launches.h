#pragma once

#include "diagnose/words.h"

namespace gputrace::diagnose {

// Adds to a finding about a GPU that does not finish what was last launched on it, and from where.
void tell_of_launches(const Job& job, Finding& finding);

}  // namespace gputrace::diagnose
