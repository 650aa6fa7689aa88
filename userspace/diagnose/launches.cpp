#include "diagnose/launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "diagnose/stack_words.h"

namespace gputrace::diagnose {
namespace {

// A first lookup this long before the wait began says nothing about it. While launches are sampled,
// that beginning may be known only to a few seconds.
constexpr Nanos kLookupIsRecent = kSecond;
constexpr Nanos kLookupMayBeRecent = 10 * kSecond;

std::string name_launch(const Launch& launch) {
  if (launch.is_graph) return "a CUDA graph";
  if (launch.kernel) return fmt::format("`{}`", short_function(*launch.kernel));
  const NativeFrame caller = launch.caller.value_or(NativeFrame());
  if (!caller.module || caller.module->starts_with("libffi")) return "a kernel";
  if (caller.module->starts_with("__triton")) return "a Triton kernel";
  return "a kernel of " + (caller.function ? "`" + *caller.function + "`" : *caller.module);
}

// "`spin_kernel` at train.py:12", or "a kernel of libcublas.so.13 at train.py:12".
std::string describe_launch(const Launch& launch) {
  std::optional<Place> place = launch.place;
  if (place) place->library_function.reset();
  return name_launch(launch) + place_of(place);
}

std::string list_launches(const std::vector<const Launch*>& launches, std::size_t most) {
  std::vector<std::string> texts;
  for (const Launch* launch : launches) {
    std::string text = describe_launch(*launch);
    if (std::ranges::find(texts, text) == texts.end()) texts.push_back(std::move(text));
  }
  return listed(texts, most);
}

// Not PyTorch's or NVIDIA's own: the job's, a Triton kernel, or a library's all-reduce.
bool is_custom(const Launch& launch) {
  const std::string module = launch.caller ? launch.caller->module.value_or("") : "";
  return !module.empty() && !module.starts_with("libtorch_cuda") && !module.starts_with("libcu");
}

// When the rank called the collective that has not finished. Null if it waits for none.
std::optional<Nanos> collective_called(const Job& job, const Rank& rank, const Finding& finding) {
  if (rank.pending != nullptr && rank.pending_group->backend == "nccl")
    return rank.pending->time_ns;
  if (!finding.position) return std::nullopt;
  for (const analysis::Membership& membership : rank.memberships) {
    const Communicator* communicator = job.member_of(membership).communicator;
    if (communicator == nullptr || communicator->id != finding.communicator) continue;
    const auto& history = communicator->operations;
    const auto operation = std::ranges::find(history, finding.position, &Operation::position);
    if (operation != history.end()) return operation->time_ns;
  }
  return std::nullopt;
}

// What a rank had launched, and no sync has waited for, when it called its collective or began to
// wait.
struct Ahead {
  std::vector<const Launch*> listed;  // ends with the last; empty if that is not known
  bool of_collective = false;
  bool was_sampled = false;
  const Launch* lookup = nullptr;  // of a new kernel, just before
  Nanos lookup_lead = 0;           // at most
};

Ahead launched_ahead(const Job& job, const Rank& rank, const Finding& finding) {
  const auto& launches = rank.process->launches;
  if (!launches || rank.shares_process || !rank.host->time_ns) return {};
  const auto called = collective_called(job, rank, finding);
  const Nanos began = called.value_or(*rank.host->time_ns - rank.waited_ns);
  Ahead ahead{.of_collective = called.has_value()};
  const Launch* next = nullptr;
  for (const Launch& launch : launches->listed) {
    if (!called || launch.time_ns < *called) ahead.listed.push_back(&launch);
    if (called && launch.time_ns >= *called && next == nullptr) next = &launch;
  }
  if (!ahead.listed.empty() && next != nullptr && next->number != ahead.listed.back()->number + 1)
    ahead.listed.clear();
  ahead.was_sampled = ahead.listed.empty() && !(launches->since_ns && launches->since_ns < began);
  const auto& lookup = launches->last_lookup;
  if (!ahead.was_sampled || !lookup || (called && lookup->time_ns > *called)) return ahead;
  ahead.lookup_lead = std::max<Nanos>(began - lookup->time_ns, 0);
  const bool is_exact = called || !rank.wait_is_lower_bound;
  if (ahead.lookup_lead < (is_exact ? kLookupIsRecent : kLookupMayBeRecent))
    ahead.lookup = &*lookup;
  return ahead;
}

// To follow the name of the rank. Empty if nothing is known.
std::string describe_ahead(const Ahead& ahead) {
  if (ahead.lookup != nullptr) {
    return fmt::format("used {} for the first time, at most {} s before that",
                       describe_launch(*ahead.lookup), ahead.lookup_lead / kSecond + 1);
  }
  if (ahead.listed.empty()) return "";
  const Launch& last = *ahead.listed.back();
  std::string text = fmt::format("last launched {}{}", describe_launch(last),
                                 ahead.of_collective ? " ahead of the collective" : "");
  if (last.number == 1) return text;
  text += fmt::format("; any of {} launches may be unfinished", last.number);
  const auto few_where = [&](auto test) {
    constexpr std::size_t kFew = 2;
    std::vector<const Launch*> some = ahead.listed;
    std::erase_if(some, [&](const Launch* launch) { return !std::invoke(test, *launch); });
    return some.size() <= kFew && some.size() < ahead.listed.size() ? list_launches(some, kFew)
                                                                    : "";
  };
  if (const std::string novel = few_where(&Launch::is_new); !novel.empty())
    return fmt::format("{}, of which only {} had not been seen before", text, novel);
  const std::string custom = few_where(is_custom);
  return custom.empty() ? text : fmt::format("{}, among them {}", text, custom);
}

}  // namespace

bool tell_of_launches(const Job& job, const Ranks& ranks, Finding& finding) {
  constexpr std::size_t kMostKernels = 12;
  bool was_sampled = false;
  bool in_collective = false;
  const auto alike = group_by(ranks, [&](const Rank& rank) {
    const Ahead ahead = launched_ahead(job, rank, finding);
    was_sampled |= ahead.was_sampled;
    in_collective |= ahead.of_collective;
    return describe_ahead(ahead);
  });
  std::vector<std::string> lines;
  for (const auto& [text, some] : alike) {
    if (!text.empty()) lines.push_back(fmt::format("{} {}.", capitalised(name_of(some)), text));
  }
  if (was_sampled) {
    finding.advice.emplace_back(
        "The last launch was not seen: it came before the probes, or while launches were only "
        "sampled. A trace with `--budget off`, begun before the hang, names its kernel and line.");
  }
  // Where a collective hangs and no GPU is known to be behind, the kernels ahead may all be over.
  if (lines.size() != 1 || (in_collective && finding.kind != FindingKind::gpu_stalled)) {
    append_some(finding.evidence, std::move(lines));
    return false;
  }
  finding.summary += " " + lines.front();
  const Ahead first = launched_ahead(job, *ranks.front(), finding);
  if (first.listed.size() > 1) {
    finding.evidence.push_back(fmt::format("Not known to have finished on {}, in order: {}.",
                                           name_of({ranks.front()}),
                                           list_launches(first.listed, kMostKernels)));
  }
  return true;
}

}  // namespace gputrace::diagnose
