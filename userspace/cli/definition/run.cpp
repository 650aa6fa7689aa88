#include "cli/run.h"

#include "cli/definition/commands.h"

namespace gputrace::cli {

ExitStatus run(int argc, char** argv) {
  CLI::App app("Says which rank stalled a GPU job, on which line, and why.", "gputrace");
  app.set_version_flag("--version", "gputrace " GPUTRACE_VERSION);
  app.require_subcommand(0, 1);
  Command chosen;

  define_trace_commands(app, chosen);

  define_kernel_commands(app, chosen);

  define_fleet_commands(app, chosen);

  define_manual_commands(app, chosen);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return ExitStatus::ok;
  } catch (const CLI::ParseError& error) {
    say(fmt::format("{} (see --help)", error.what()));
    return ExitStatus::bad_input;
  }
  return chosen();
}

}  // namespace gputrace::cli
