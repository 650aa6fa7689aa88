#include <unistd.h>

#include <cctype>

#include "base/file.h"
#include "base/text.h"
#include "cli/definition/commands.h"
#include "cli/manual/manual.h"

namespace gputrace::cli {
namespace {

ArgumentInfo describe_argument(const CLI::Option& option) {
  ArgumentInfo info{.help = option.get_description()};
  for (const std::string& name : option.get_snames()) info.flags.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) info.flags.push_back("--" + name);
  // CLI11 appends what its checks allow: "SHELL:{bash,zsh,fish}".
  const std::string type = option.get_type_name();
  const std::size_t choices = type.find(":{");
  if (choices != std::string::npos) {
    const std::string list = type.substr(choices + 2, type.find('}') - choices - 2);
    for (const std::string_view choice : split(list, ',')) info.choices.emplace_back(choice);
  }
  if (option.get_items_expected_max() > 0) info.value = type.substr(0, choices);
  if (info.flags.empty()) {
    info.value = option.get_name();
    for (char& c : info.value) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    if (option.get_expected_max() > 1) info.value += "...";
  }
  return info;
}

CommandInfo describe_command(const CLI::App& app, std::string name) {
  CommandInfo info{.name = std::move(name), .help = app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;  // hidden from --help too
    (option->nonpositional() ? info.options : info.positionals)
        .push_back(describe_argument(*option));
  }
  return info;
}

Commands describe_commands(const CLI::App& app) {
  Commands commands{describe_command(app, "")};
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty())
      commands.push_back(describe_command(*command, command->get_name()));
  }
  return commands;
}

Command printing(std::string text) {
  return [text = std::move(text)] {
    const Result<> printed = write_all(STDOUT_FILENO, text);
    return printed || printed.error().code == EPIPE
               ? ExitStatus::ok
               : give_up(ExitStatus::bad_input, printed.error());
  };
}

}  // namespace

// Runs after the other commands are defined, since it gives each its examples.
void define_manual_commands(CLI::App& app, Command& chosen) {
  CLI::App* completions =
      app.add_subcommand("completions", "Print the completion script for a shell");
  const CLI::Option* shell = completions->add_option("shell", "bash, zsh or fish")
                                 ->type_name("SHELL")
                                 ->check(CLI::IsMember({"bash", "zsh", "fish"}))
                                 ->required();
  completions->callback([&app, &chosen, shell] {
    const auto name = shell->as<std::string>();
    const auto write =
        name == "bash" ? bash_completions : (name == "zsh" ? zsh_completions : fish_completions);
    chosen = printing(write(describe_commands(app)));
  });
  app.add_subcommand("man", "Print the manual page")->callback([&app, &chosen] {
    chosen = printing(manual_page(describe_commands(app)));
  });

  app.footer(help_footer(""));
  for (CLI::App* command : app.get_subcommands({}))
    command->footer(help_footer(command->get_name()));
}

}  // namespace gputrace::cli
