#pragma once

#include "base/result.h"
#include "probes/call_program.h"

namespace gputrace::probes {

// Measures what each kind of hit costs on this host, by probing functions of our own, and tells the
// program. Takes about as long as attaching and detaching twice.
Result<> calibrate(CallProgram& program);

}  // namespace gputrace::probes
