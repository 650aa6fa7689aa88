#include "cli/probes_command.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "probes/plan.h"

namespace gputrace::cli {

ExitStatus run_probes(const ProbesOptions& options) {
  const auto file = binary::ElfFile::open(options.library);
  if (!file) {
    say(fmt::format("{}: {}; give the path of libcuda or libnccl", options.library,
                    file.error().message));
    return ExitStatus::bad_input;
  }
  std::string table;
  for (const Api api : {Api::cuda, Api::nccl}) {
    const probes::Plan plan(**file, api, {options.add_globs, options.drop_globs});
    for (const probes::PlannedFunction& function : plan.functions()) {
      const binary::ProbeSites& sites = function.sites;
      table += fmt::format(
          "{}\t{:#x}\t{}\t{}\n", printable(function.symbol), sites.entry,
          sites.entry_is_emulated ? "emulated" : "stepped",
          sites.returns.empty() ? "-" : fmt::format("{:#x}", fmt::join(sites.returns, ",")));
    }
  }
  if (table.empty()) {
    say(fmt::format("{} defines no traced function; give the path of libcuda or libnccl",
                    options.library));
    return ExitStatus::bad_input;
  }
  const auto written = write_all(STDOUT_FILENO, "function\tentry\tkind\treturns\n" + table);
  return written ? ExitStatus::ok : give_up(ExitStatus::bad_input, written.error());
}

}  // namespace gputrace::cli
