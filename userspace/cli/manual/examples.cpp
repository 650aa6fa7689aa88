#include <fmt/format.h>

#include <array>

#include "cli/manual/manual.h"

namespace gputrace::cli {
namespace {

constexpr auto kExamples = std::to_array<Example>({
    {"", "Watch every job on this host until Ctrl-C", "sudo gputrace"},
    {"", "Find out why a job hangs", "sudo gputrace --pid 4312 --duration 15s"},
    {"", "Count every call of a Slurm job for a minute, and save a timeline",
     "sudo gputrace --job 4711 --duration 1m --budget off --perfetto calls.json"},
    {"snapshot", "Look at your own hung job, without root", "gputrace snapshot"},
    {"snapshot", "Take a three-second look, and save a page for a colleague",
     "sudo gputrace snapshot --html incident.html"},
    {"snapshot", "Make a report for a public bug tracker",
     "sudo gputrace snapshot --redact -o report.json"},
    {"run", "Start a job, and get the verdict in its log if it hangs or dies",
     "gputrace run -- torchrun train.py"},
    {"probes", "See where the driver would be probed", "gputrace probes /usr/lib/libcuda.so.1"},
    {"diagnose", "Get one verdict from the reports of several hosts",
     "gputrace diagnose node-1.json node-2.json"},
    {"diagnose", "Find out why a job died, from its log and PyTorch's dumps",
     "gputrace diagnose slurm-4711.out nccl_trace_rank_*"},
    {"diagnose", "Look at every host of a Slurm job",
     "srun --overlap --ntasks-per-node 1 --label gputrace snapshot --json | gputrace diagnose -"},
    {"klog", "Explain this host's kernel log", "sudo gputrace klog"},
    {"klog", "Explain a saved one", "gputrace klog dmesg.txt"},
    {"doctor", "Check this host before a job runs on it", "sudo gputrace doctor"},
    {"agent", "Serve metrics, and keep a report of each incident",
     "sudo gputrace agent --state-dir /var/lib/gputrace"},
    {"incidents", "List a week's incidents, and the hosts that keep causing them",
     "gputrace incidents --hosts 'gpu[01-64]' --token-file token --since 7d"},
    {"webhook", "Save a verdict for each alert about a job",
     "gputrace webhook --prometheus http://prometheus:9090 --token-file token"},
    {"completions", "Complete in this bash", "source <(gputrace completions bash)"},
    {"completions", "Complete in this zsh, after compinit", "source <(gputrace completions zsh)"},
    {"completions", "Complete in fish from now on",
     "gputrace completions fish > ~/.config/fish/completions/gputrace.fish"},
    {"man", "Read the manual without installing it", "gputrace man | man -l -"},
});

}  // namespace

std::span<const Example> examples() {
  return kExamples;
}

std::string help_footer(std::string_view command) {
  std::string footer = "Examples:";
  for (const Example& example : examples()) {
    if (example.command != command) continue;
    footer += fmt::format("\n  # {}\n  {}", example.purpose, example.line);
  }
  if (command.empty()) footer += fmt::format("\n\nExit status: {}.", kExitStatuses);
  return footer;
}

}  // namespace gputrace::cli
