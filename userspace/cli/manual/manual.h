#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// The manual page and the shells' completions, written from a description of the command line that
// definition/ reads out of the parser itself.
namespace gputrace::cli {

struct ArgumentInfo {
  std::vector<std::string> flags;  // "-p", "--pid"; none for a positional argument
  std::string value;               // "PID[,PID]"; empty if it takes none
  std::string help;
  std::vector<std::string> choices;

  enum class Completion { nothing, choice, file, folder, pid };
  Completion completion() const;
};

struct CommandInfo {
  std::string name;  // empty for gputrace itself
  std::string help;
  std::vector<ArgumentInfo> options;
  std::vector<ArgumentInfo> positionals;
};

// gputrace itself, then its commands.
using Commands = std::vector<CommandInfo>;

struct Example {
  std::string_view command;  // whose help shows it
  std::string_view purpose;
  std::string_view line;
};

std::span<const Example> examples();

// What --help prints after the options of that command.
std::string help_footer(std::string_view command);

std::string manual_page(const Commands& commands);

std::string bash_completions(const Commands& commands);
std::string zsh_completions(const Commands& commands);
std::string fish_completions(const Commands& commands);

inline constexpr std::string_view kExitStatuses =
    "0 nothing wrong, 1 an error was found, 2 bad usage or input, 3 could not observe";

}  // namespace gputrace::cli
