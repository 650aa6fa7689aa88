#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "cli/command.h"

namespace gputrace::cli {

// An option whose text goes through `parse`, which returns a Result, into `value`.
template <typename T, typename Parse>
CLI::Option* add_parsed_option(CLI::App& app, const std::string& name, T& value, Parse parse,
                               const std::string& help) {
  const auto store = [&value, parse, name](const std::string& text) {
    const auto parsed = parse(text);
    if (!parsed) throw CLI::ValidationError(name, parsed.error().message);
    value = *parsed;
  };
  return app.add_option_function<std::string>(name, store, help);
}

// --json, -o, --html, --perfetto, --redact and --verbose.
void add_output_options(CLI::App& app, OutputOptions& options);

// --add and --drop.
void add_glob_options(CLI::App& app, std::vector<std::string>& add, std::vector<std::string>& drop);

// What to watch and how: --pid, --job, --pod, --stuck-after, --budget, --node-name and the rest.
// The help shows the values in `options` as the defaults.
void add_collect_options(CLI::App& app, collect::Options& options);

}  // namespace gputrace::cli
