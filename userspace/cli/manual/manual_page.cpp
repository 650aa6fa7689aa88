#include <fmt/format.h>

#include "cli/manual/manual.h"

namespace gputrace::cli {
namespace {

// Left alone, roff would take a leading dot for a request, and print dashes and quotes that a shell
// does not accept.
std::string roff(std::string_view text) {
  std::string out = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    switch (c) {
      case '\\':
        out += "\\e";
        break;
      case '-':
        out += "\\-";
        break;
      case '\'':
        out += "\\(aq";
        break;
      case '"':
        out += "\\(dq";
        break;
      case '`':
        out += "\\(ga";
        break;
      case '~':
        out += "\\(ti";
        break;
      case '\n':
        out += ' ';
        break;
      default:
        out += c;
    }
  }
  return out;
}

std::string synopsis_of(const CommandInfo& command) {
  std::string line =
      fmt::format("\\fBgputrace{}{}\\fR", command.name.empty() ? "" : " ", command.name);
  if (command.options.size() > 1) line += " [\\fIOPTION\\fR...]";
  for (const ArgumentInfo& argument : command.positionals) {
    line += fmt::format(" \\fI{}\\fR", roff(argument.value));
  }
  return line;
}

std::string argument_entries(const CommandInfo& command) {
  std::string out;
  for (const auto* arguments : {&command.positionals, &command.options}) {
    for (const ArgumentInfo& argument : *arguments) {
      std::vector<std::string> parts;
      if (!argument.flags.empty()) {
        parts.push_back("\\fB" + roff(fmt::to_string(fmt::join(argument.flags, ", "))) + "\\fR");
      }
      if (!argument.value.empty()) parts.push_back("\\fI" + roff(argument.value) + "\\fR");
      out += fmt::format(".TP\n{}\n{}\n", fmt::join(parts, " "), roff(argument.help));
    }
  }
  return out;
}

}  // namespace

std::string manual_page(const Commands& commands) {
  const CommandInfo& program = commands.front();
  std::string out = fmt::format(".TH GPUTRACE 1 \"\" \"gputrace " GPUTRACE_VERSION
                                "\"\n.nh\n.ad l\n"
                                ".SH NAME\ngputrace \\- {}\n.SH SYNOPSIS\n.nf\n",
                                roff(program.help));
  for (const CommandInfo& command : commands) out += synopsis_of(command) + '\n';
  out +=
      ".fi\n.SH DESCRIPTION\n"
      "Without a command, gputrace attaches to running processes that use CUDA or NCCL,\n"
      "traces them until Ctrl\\-C, \\fB\\-\\-duration\\fR or their end, and reports.\n"
      "It works on a job that has already hung, and never stops or signals it.\n"
      "On a terminal it shows a live view, whose last line lists its keys.\n"
      ".SH OPTIONS\n" +
      argument_entries(program) + ".SH COMMANDS\n";
  for (const CommandInfo& command : std::span(commands).subspan(1)) {
    out += fmt::format(".SS gputrace {}\n{}\n{}", command.name, roff(command.help),
                       argument_entries(command));
  }
  out += ".SH EXAMPLES\n";
  for (const Example& example : examples()) {
    out += fmt::format(".TP\n{}:\n\\fB{}\\fR\n", roff(example.purpose), roff(example.line));
  }
  return out + fmt::format(
                   ".SH ENVIRONMENT\n.TP\n.B NO_COLOR\nIf set, nothing is coloured.\n"
                   ".SH EXIT STATUS\n{}.\n",
                   kExitStatuses);
}

}  // namespace gputrace::cli
