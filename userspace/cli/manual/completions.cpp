#include <fmt/format.h>

#include "base/text.h"
#include "cli/manual/manual.h"

namespace gputrace::cli {
namespace {

using Completion = ArgumentInfo::Completion;

std::string backslashed(std::string_view text, std::string_view special) {
  std::string out;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) out += '\\';
    out += c == '\n' ? ' ' : c;
  }
  return out;
}

std::string spaced(const std::vector<std::string>& words) {
  return fmt::to_string(fmt::join(words, " "));
}

std::vector<std::string> command_names(const Commands& commands) {
  std::vector<std::string> names;
  for (const CommandInfo& command : std::span(commands).subspan(1)) names.push_back(command.name);
  return names;
}

std::string bash_action(const ArgumentInfo& argument) {
  switch (argument.completion()) {
    case Completion::choice:
      return fmt::format("_gputrace_offer -W '{}'", spaced(argument.choices));
    case Completion::file:
      return "_gputrace_offer -f";
    case Completion::folder:
      return "_gputrace_offer -d";
    case Completion::pid:
      return R"sh(_gputrace_offer -W "$(cd /proc && echo [0-9]*)")sh";
    case Completion::nothing:
      break;
  }
  return ":";
}

std::string bash_case(const CommandInfo& command, const Commands& commands) {
  std::vector<std::string> flags;
  std::string out = fmt::format("    '{}')\n      case $previous/$word in\n", command.name);
  for (const ArgumentInfo& option : command.options) {
    flags.insert(flags.end(), option.flags.begin(), option.flags.end());
    if (option.value.empty()) continue;
    out +=
        fmt::format("        {}/*) {} ;;\n", fmt::join(option.flags, "/*|"), bash_action(option));
  }
  const std::string offer_flags = fmt::format("_gputrace_offer -W '{}'", spaced(flags));
  std::string otherwise =
      command.positionals.empty() ? offer_flags : bash_action(command.positionals[0]);
  if (command.name.empty()) {
    otherwise = fmt::format("_gputrace_offer -W '{}'", spaced(command_names(commands)));
  }
  return out + fmt::format("        */-*) {} ;;\n        *) {} ;;\n      esac ;;\n", offer_flags,
                           otherwise);
}

std::string zsh_word(std::string_view text) {
  return '"' + backslashed(text, "\"$`\\") + '"';
}

std::string zsh_value(const ArgumentInfo& argument) {
  const std::string label = ":" + backslashed(argument.value, ":") + ":";
  switch (argument.completion()) {
    case Completion::choice:
      return label + "(" + spaced(argument.choices) + ")";
    case Completion::file:
      return label + "_files";
    case Completion::folder:
      return label + "_files -/";
    case Completion::pid:
      return label + "_pids";
    case Completion::nothing:
      break;
  }
  return label + " ";
}

std::string zsh_case(const CommandInfo& command, const Commands& commands) {
  std::vector<std::string> specs;
  for (const ArgumentInfo& option : command.options) {
    for (const std::string& flag : option.flags) {
      const std::string_view joiner = flag.starts_with("--") ? "=" : "+";
      specs.push_back(fmt::format("{}{}[{}]{}", flag, option.value.empty() ? "" : joiner,
                                  backslashed(option.help, "[]"),
                                  option.value.empty() ? "" : zsh_value(option)));
    }
  }
  for (const ArgumentInfo& positional : command.positionals) {
    specs.push_back((positional.choices.empty() ? "*" : "") + zsh_value(positional));
  }
  if (command.name.empty()) specs.push_back("::command:(" + spaced(command_names(commands)) + ")");
  std::string out =
      command.name.empty()
          ? "    *)\n"
          : fmt::format("    {})\n      shift words; (( CURRENT-- ))\n", command.name);
  out += "      _arguments";
  for (const std::string& spec : specs) out += " \\\n        " + zsh_word(spec);
  return out + " ;;\n";
}

std::string fish_word(std::string_view text) {
  return '\'' + backslashed(text, "'\\") + '\'';
}

std::string fish_value(const ArgumentInfo& argument) {
  switch (argument.completion()) {
    case Completion::choice:
      return " -a " + fish_word(spaced(argument.choices));
    case Completion::file:
      return " -F";
    case Completion::folder:
      return " -a '(__fish_complete_directories)'";
    case Completion::pid:
      return " -a '(__fish_complete_pids)'";
    case Completion::nothing:
      break;
  }
  return "";
}

std::string fish_lines(const CommandInfo& command, const std::string& start) {
  std::string out;
  for (const ArgumentInfo& option : command.options) {
    out += start;
    for (const std::string& flag : option.flags) {
      out += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
    }
    if (!option.value.empty()) out += option.completion() == Completion::file ? " -r" : " -x";
    out += fmt::format("{} -d {}\n", fish_value(option), fish_word(option.help));
  }
  for (const ArgumentInfo& positional : command.positionals)
    out += start + fish_value(positional) + '\n';
  return out;
}

}  // namespace

Completion ArgumentInfo::completion() const {
  if (!choices.empty()) return Completion::choice;
  if (contains(value, "FILE") || (flags.empty() && !value.empty())) return Completion::file;
  if (contains(value, "DIR")) return Completion::folder;
  return contains(value, "PID") ? Completion::pid : Completion::nothing;
}

std::string bash_completions(const Commands& commands) {
  std::string cases;
  for (const CommandInfo& command : commands) cases += bash_case(command, commands);
  return fmt::format(R"sh(# bash completion for gputrace
_gputrace_offer() {{
  [[ $1 == -W ]] || compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(compgen "$@" -- "$word")
}}

_gputrace() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command='' earlier
  COMPREPLY=()
  # Bash makes three words of --html=page.
  [[ $word == = ]] && word=''
  [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  for earlier in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case $earlier in {}) command=$earlier; break ;; esac
  done
  case $command in
{}  esac
}}
complete -F _gputrace gputrace
)sh",
                     fmt::join(command_names(commands), "|"), cases);
}

std::string zsh_completions(const Commands& commands) {
  std::string cases;
  for (const CommandInfo& command : std::span(commands).subspan(1))
    cases += zsh_case(command, commands);
  return fmt::format(R"sh(#compdef gputrace
_gputrace() {{
  local command=
  (( CURRENT > 2 )) && command=$words[2]
  case $command in
{}{}  esac
}}
if [[ $funcstack[1] == _gputrace ]]; then _gputrace "$@"; else compdef _gputrace gputrace; fi
)sh",
                     cases, zsh_case(commands.front(), commands));
}

std::string fish_completions(const Commands& commands) {
  const auto when = [](const std::string& condition) {
    return "complete -c gputrace -n " + fish_word(condition);
  };
  const std::string at_top =
      when("not __fish_seen_subcommand_from " + spaced(command_names(commands)));
  std::string out = "# fish completion for gputrace\ncomplete -c gputrace -f\n" +
                    fish_lines(commands.front(), at_top);
  for (const CommandInfo& command : std::span(commands).subspan(1)) {
    out += fmt::format("{} -a {} -d {}\n", at_top, command.name, fish_word(command.help));
    out += fish_lines(command, when("__fish_seen_subcommand_from " + command.name));
  }
  return out;
}

}  // namespace gputrace::cli
