#pragma once

#include <string>

#include "diagnose/job.h"

namespace gputrace::diagnose {

// " at train.py:88": the innermost line of the user's own code, past the frames of PyTorch and the
// standard library. " in load_batch" for native code. Empty if the stacks do not say.
std::string place_of(const Thread& thread);

// The same for a rank. A thread of a Python program with no Python frames, such as autograd's,
// works for the main thread, so the line is taken from there.
std::string place_of(const Rank& rank);

// "on_done (libplugin.so) < run (app)": the innermost frames, for a line of evidence.
std::string describe_stack(const NativeStack& stack);
std::string describe_stack(const Thread& thread);

}  // namespace gputrace::diagnose
