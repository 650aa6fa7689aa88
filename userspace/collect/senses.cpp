#include "collect/senses.h"

#include "ebpf/features.h"

namespace gputrace::collect {
namespace {

constexpr std::string_view kUprobesAreOff =
    arch::kUprobesByDefault
        ? "turned off by --no-uprobes"
        : "uprobes are off on arm64, where they have crashed jobs; --uprobes turns them on";

probes::ProgramOptions program_options(const Options& options) {
  const bool always_on = options.pace == Pace::agent;
  return {.budget = options.budget,
          .burst = always_on ? 2 * kSecond : kSecond,
          .standing_share = always_on ? 0.1 : 0.5,
          .slow_call = options.stuck_after,
          .ring_bytes = always_on && options.budget > 0 ? 1U << 19 : 1U << 22,
          .report_every_return = options.keep_timeline,
          .force_perf_uprobes = options.force_perf_uprobes,
          .use_return_probes = options.use_return_probes};
}

}  // namespace

Senses Senses::load(const Options& options, probes::CallProgram::EventReader on_call,
                    probes::Lifecycle::Readers on_lifecycle) {
  Senses senses;
  if (!options.use_bpf || ebpf::obstacle()) {
    senses.threads = std::make_shared<stacks::ThreadLister>(options.use_bpf);
    senses.calls_problem = senses.lifecycle_problem = Error{*senses.threads->problem()};
    if (options.use_bpf && !options.use_uprobes)
      senses.calls_problem = {std::string(kUprobesAreOff)};
    return senses;
  }
  auto loading_calls =
      std::async(loading_policy(options), [&]() -> Result<std::shared_ptr<probes::CallProgram>> {
        if (!options.use_uprobes) return fail("{}", kUprobesAreOff);
        return probes::CallProgram::load(program_options(options), std::move(on_call));
      });
  auto loading_lifecycle = std::async(
      loading_policy(options), [&] { return probes::Lifecycle::load(std::move(on_lifecycle)); });
  senses.threads = std::make_shared<stacks::ThreadLister>(true);
  if (auto calls = loading_calls.get()) {
    senses.calls = std::move(*calls);
  } else {
    senses.calls_problem = calls.error();
  }
  if (auto lifecycle = loading_lifecycle.get()) {
    senses.lifecycle = std::move(*lifecycle);
  } else {
    senses.lifecycle_problem = lifecycle.error();
  }
  return senses;
}

std::vector<gt_process_row> Senses::list_processes() const {
  if (!lifecycle) return procfs.list();
  return lifecycle->list_processes().value_or(std::vector<gt_process_row>());
}

std::vector<Coverage> Senses::coverage() const {
  std::vector<Coverage> all = calls ? calls->coverage() : std::vector<Coverage>();
  all.push_back({"task_iterator", !threads->problem(), threads->problem()});
  if (lifecycle) {
    all.insert(all.end(), lifecycle->coverage().begin(), lifecycle->coverage().end());
  } else {
    for (const char* hook : {"exits", "crashes"})
      all.push_back({hook, false, lifecycle_problem->message});
  }
  return all;
}

std::map<std::string, std::uint64_t> Senses::losses() const {
  auto all = calls ? calls->losses() : std::map<std::string, std::uint64_t>();
  if (lifecycle) all["exit_events"] = lifecycle->lost_events();
  return all;
}

}  // namespace gputrace::collect
