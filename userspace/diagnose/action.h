#pragma once

#include "diagnose/words.h"

namespace gputrace::diagnose {

// What an operator should do about a job whose first error is `lead`, which is null if it has none.
// `drain` and `requeue` need evidence good enough to automate on. `jobs` are all of the document.
Action action_for(const Job& job, const std::vector<Job>& jobs, const Finding* lead);

}  // namespace gputrace::diagnose
