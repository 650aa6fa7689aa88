#include <memory>

#include "base/units.h"
#include "cli/definition/commands.h"
#include "cli/definition/shared_options.h"
#include "cli/probes_command.h"
#include "cli/trace_command.h"

namespace gputrace::cli {
namespace {

constexpr Nanos kSnapshotWatch = 3 * kSecond;

void add_trace_options(CLI::App& app, TraceOptions& options, const std::string& duration_help) {
  add_collect_options(app, options.collect);
  add_parsed_option(app, "-d,--duration", options.duration, parse_duration, duration_help)
      ->type_name("TIME");
  add_output_options(app, options.output);
}

void define_snapshot(CLI::App& app, Command& chosen) {
  auto options = std::make_shared<TraceOptions>(
      TraceOptions{.collect = {.pace = collect::Pace::quick}, .plain = true});
  CLI::App* snapshot =
      app.add_subcommand("snapshot", "Take a quick look: watch for 3 s, then report");
  add_trace_options(*snapshot, *options, "Watch for this long (default: 3s)");
  snapshot->callback([options, snapshot, &chosen] {
    Nanos& stuck_after = options->collect.stuck_after;
    if (snapshot->count("--stuck-after") == 0) {
      stuck_after = options->duration.value_or(kSnapshotWatch);
    }
    options->duration = options->duration.value_or(std::max(kSnapshotWatch, stuck_after));
    chosen = [options] { return run_trace(*options); };
  });
}

void define_probes(CLI::App& app, Command& chosen) {
  auto options = std::make_shared<ProbesOptions>();
  CLI::App* probes =
      app.add_subcommand("probes", "List where a library would be probed, and attach nothing");
  probes
      ->add_option("LIBRARY", options->library,
                   "libcuda, libnccl, or a file that has NCCL linked in")
      ->required();
  add_glob_options(*probes, options->add_globs, options->drop_globs);
  probes->callback([options, &chosen] { chosen = [options] { return run_probes(*options); }; });
}

// `gputrace --pid 1 snapshot` would otherwise look at every process.
void refuse_options_before_command(const CLI::App& app) {
  if (app.get_subcommands().empty()) return;
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() == 0) continue;
    throw CLI::ValidationError(fmt::format("put {} after '{}', not before it", option->get_name(),
                                           app.get_subcommands().front()->get_name()));
  }
}

}  // namespace

void define_trace_commands(CLI::App& app, Command& chosen) {
  auto options = std::make_shared<TraceOptions>();
  add_trace_options(app, *options, "Stop after this long (default: at Ctrl-C or the job's end)");
  app.add_flag("--plain", options->plain, "Print lines in place of the live view");
  app.callback([&app] { refuse_options_before_command(app); });
  chosen = [options] { return run_trace(*options); };
  define_snapshot(app, chosen);
  define_probes(app, chosen);
}

}  // namespace gputrace::cli
