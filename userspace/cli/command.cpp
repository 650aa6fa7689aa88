#include "cli/command.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

namespace gputrace::cli {

void say(std::string_view message) {
  // If standard error is gone, there is nowhere left to say so.
  std::ignore = write_all(STDERR_FILENO, fmt::format("gputrace: {}\n", printable(message)));
}

}  // namespace gputrace::cli
