#pragma once

#include "cli/command.h"

namespace gputrace::cli {

// Parses the command line and runs the command.
ExitStatus run(int argc, char** argv);

}  // namespace gputrace::cli
