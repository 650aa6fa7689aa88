#include <algorithm>
#include <limits>
#include <map>

#include "base/text.h"
#include "diagnose/job.h"
#include "diagnose/reason.h"
#include "model/functions.h"

namespace gputrace::diagnose {
namespace {

using Threads = std::vector<const Thread*>;

// Ranks cross the threshold one by one. One that is about to must not pass for a rank at work.
bool in_long_call(const Thread& thread, Nanos limit) {
  return thread.call && (thread.call->stuck || thread.call->age_ns >= limit / 2);
}

// Lower is more telling. A watchdog that aborts a communicator, or a thread that pins memory, only
// follows the wait of the thread that trains.
int call_priority(const Thread& thread) {
  const CallKind kind = kind_of(thread.call->function);
  if (kind == CallKind::init) return 0;
  if (kind == CallKind::teardown) return 3;
  return synchronises_implicitly(*thread.call) ? 2 : 1;
}

Threads threads_in_long_calls(const Process& process, Nanos limit) {
  Threads found;
  for (const Thread& thread : process.threads) {
    if (in_long_call(thread, limit)) found.push_back(&thread);
  }
  std::ranges::sort(found, {}, [&](const Thread* thread) {
    return std::tuple(!thread->call->stuck, call_priority(*thread), thread->tid != process.pid,
                      thread->tid);
  });
  return found;
}

const Thread* find_thread(const Process& process, std::optional<int> tid) {
  const auto found = std::ranges::find(process.threads, tid, &Thread::tid);
  return found == process.threads.end() ? nullptr : &*found;
}

const Thread* launching_thread(const Rank& rank) {
  for (const Communicator* communicator : rank.communicators) {
    if (const Thread* thread = find_thread(*rank.process, communicator->tid)) return thread;
  }
  return nullptr;
}

// PyTorch's autograd thread launches collectives too, but between steps it only sleeps.
const Thread* own_thread(const Rank& rank) {
  const Thread* main = main_thread(*rank.process);
  const Thread* launching = launching_thread(rank);
  if (launching == nullptr) return main;
  const bool only_main_has_python =
      main != nullptr && !main->python_stack.empty() && launching->python_stack.empty();
  return only_main_has_python ? main : launching;
}

// A communicator of size one, as many frameworks make, says nothing about which GPU is which rank.
bool drives_several_gpus(const Process& process) {
  std::map<std::string_view, int> rank_in;
  return std::ranges::any_of(process.communicators, [&](const Communicator& communicator) {
    if (!communicator.id || !communicator.rank) return false;
    return rank_in.emplace(*communicator.id, *communicator.rank).first->second != communicator.rank;
  });
}

std::string gpu_key(const Communicator& communicator) {
  if (communicator.pci) return *communicator.pci;
  if (communicator.gpu && communicator.gpu->index) return std::to_string(*communicator.gpu->index);
  return "rank " + std::to_string(communicator.rank.value_or(-1));
}

std::optional<int> rank_in_largest(const std::vector<const Communicator*>& communicators) {
  const auto largest = std::ranges::max_element(communicators, {}, &Communicator::size);
  return largest == communicators.end() ? std::nullopt : (*largest)->rank;
}

std::vector<Rank> split_by_gpu(const Snapshot& host, const Process& process) {
  const bool several = drives_several_gpus(process);
  std::map<std::string, Rank> by_gpu;
  if (!several) by_gpu[""];
  for (const Communicator& communicator : process.communicators) {
    by_gpu[several ? gpu_key(communicator) : ""].communicators.push_back(&communicator);
  }
  std::vector<Rank> ranks;
  for (auto& [key, rank] : by_gpu) {
    rank.host = &host;
    rank.process = &process;
    rank.shares_process = by_gpu.size() > 1;
    rank.number =
        process.rank && !rank.shares_process ? process.rank : rank_in_largest(rank.communicators);
    ranks.push_back(std::move(rank));
  }
  return ranks;
}

// The thread that began like `model` and is in no call: the one of a pool that did not come along.
const Thread* idle_sibling(const Process& process, const Thread& model, Nanos limit) {
  const auto shared_frames = [](const auto& a, const auto& b) {
    const auto same = [](const auto& x, const auto& y) { return x.function == y.function; };
    const auto first = a.frames().rbegin();
    return std::mismatch(first, a.frames().rend(), b.frames().rbegin(), b.frames().rend(), same)
               .first -
           first;
  };
  const Thread* best = nullptr;
  std::ptrdiff_t most = 0;
  bool tied = false;
  for (const Thread& thread : process.threads) {
    if (in_long_call(thread, limit)) continue;
    const auto shared = shared_frames(thread.python_stack, model.python_stack) +
                        shared_frames(thread.native_stack, model.native_stack);
    if (shared >= most) tied = shared == most;
    if (shared > most) std::tie(best, most) = std::pair(&thread, shared);
  }
  return tied ? nullptr : best;
}

std::vector<bool> behind_siblings(const std::vector<Rank>& ranks) {
  std::map<std::optional<std::string>, std::optional<std::uint64_t>> most;
  for (const Rank& rank : ranks) {
    for (const Communicator* one : rank.communicators) {
      most[one->id] = std::max(most[one->id], launched_total(*one));
    }
  }
  std::vector<bool> behind;
  behind.reserve(ranks.size());
  for (const Rank& rank : ranks) {
    behind.push_back(std::ranges::any_of(rank.communicators, [&](const Communicator* one) {
      return one->id && launched_total(*one) && launched_total(*one) < most[one->id];
    }));
  }
  return behind;
}

// After a late attach nothing ties a thread to a GPU. The ranks that are ahead account for as many
// waiting threads as they are; only what is left over can belong to those that are behind.
void guess_threads(std::vector<Rank>& ranks, const Threads& blocked, Nanos limit) {
  const Process& process = *ranks.front().process;
  const std::vector<bool> behind = behind_siblings(ranks);
  const auto ahead = static_cast<std::size_t>(std::ranges::count(behind, false));
  const Thread* left_over = nullptr;
  if (!blocked.empty()) {
    const bool in_call = blocked.size() > ahead || synchronises_implicitly(*blocked.back()->call);
    left_over = in_call ? blocked.back() : idle_sibling(process, *blocked.front(), limit);
  }
  std::size_t next = 0;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    ranks[i].thread_is_guess = true;
    if (blocked.empty()) {
      ranks[i].thread = main_thread(process);
    } else {
      ranks[i].thread = behind[i] ? left_over : blocked[std::min(next++, blocked.size() - 1)];
    }
  }
}

void assign_threads(std::vector<Rank>& ranks, Nanos limit) {
  const Threads blocked = threads_in_long_calls(*ranks.front().process, limit);
  if (ranks.size() == 1) {
    ranks[0].thread = blocked.empty() ? own_thread(ranks[0]) : blocked.front();
    return;
  }
  Threads launching;
  for (Rank& rank : ranks) launching.push_back(rank.thread = launching_thread(rank));
  std::ranges::sort(launching);
  // Where one thread made all the communicators, it is the last user of one that was never used.
  const bool each_has_its_own =
      launching.front() != nullptr && std::ranges::adjacent_find(launching) == launching.end();
  if (!each_has_its_own) guess_threads(ranks, blocked, limit);
}

const Communicator* communicator_in(const Rank& rank, CommunicatorState state) {
  const auto found = std::ranges::find(rank.communicators, state, &Communicator::state);
  return found == rank.communicators.end() ? nullptr : *found;
}

RankState wait_for(Rank& rank, RankState state, Nanos waited, bool stuck) {
  rank.waited_ns = std::max<Nanos>(waited, 0);
  rank.stuck = stuck;
  return state;
}

RankState classify(Rank& rank, Nanos limit) {
  const Process& process = *rank.process;
  if (process.state == ProcessState::exited) return RankState::exited;
  if (process.state != ProcessState::running) return RankState::stopped;
  const Thread* thread = rank.thread;
  if (thread != nullptr && in_long_call(*thread, limit)) {
    rank.call = &*thread->call;
    const CallKind kind = kind_of(rank.call->function);
    const RankState state = kind == CallKind::init       ? RankState::joining
                            : kind == CallKind::teardown ? RankState::leaving
                                                         : RankState::waiting;
    return wait_for(rank, state, rank.call->age_ns, rank.call->stuck);
  }
  if (process.unreadable) return RankState::unknown;

  Nanos idle = process.idle_ns.value_or(std::numeric_limits<Nanos>::max());
  if (process.idle_ns && process.idle_ns == process.observed_ns) idle = std::max(idle, limit / 2);
  for (const Communicator* one : rank.communicators) {
    if (one->idle_ns && !one->idle_is_lower_bound) idle = std::min(idle, *one->idle_ns);
  }
  if (const Communicator* forming = communicator_in(rank, CommunicatorState::initializing)) {
    const Nanos waited = std::min(idle, forming->idle_ns.value_or(0));
    if (waited >= limit / 2) return wait_for(rank, RankState::joining, waited, waited >= limit);
  }
  if (idle < limit / 2) return RankState::moving;
  if (process.threads.empty()) return RankState::unknown;
  if (communicator_in(rank, CommunicatorState::destroying) != nullptr) return RankState::leaving;
  if (thread != nullptr && (polls_gpu(*thread) || shows(*thread, Reason::nccl_id))) {
    const Nanos waited = std::min(idle, thread->unchanged_ns.value_or(0));
    const RankState state = polls_gpu(*thread) ? RankState::waiting : RankState::joining;
    return wait_for(rank, state, waited, waited >= limit);
  }
  // Without probes, a call that is merely young shows only in the stack.
  return thread != nullptr && thread->call ? RankState::moving : RankState::on_host;
}

}  // namespace

std::vector<Rank> ranks_of(const Snapshot& host, const Process& process) {
  std::vector<Rank> ranks = split_by_gpu(host, process);
  assign_threads(ranks, threshold(host));
  for (Rank& rank : ranks) rank.state = classify(rank, threshold(host));
  return ranks;
}

Nanos threshold(const Snapshot& host) {
  const Nanos limit = std::max<Nanos>(host.stuck_after_ns.value_or(10 * kSecond), 2);
  if (!host.quick || host.observed_ns.value_or(0) < kSecond) return limit;
  // The first sample comes a little after the watch begins.
  return std::min(limit, *host.observed_ns / 4 * 3);
}

Nanos time_between(Nanos earlier, Nanos later) {
  constexpr Nanos kBound = std::numeric_limits<Nanos>::max() / 2;
  return std::clamp(later, -kBound, kBound) - std::clamp(earlier, -kBound, kBound);
}

std::optional<Nanos> time_before(const Snapshot& host, Nanos age) {
  return host.time_ns ? std::optional(time_between(age, *host.time_ns)) : std::nullopt;
}

std::optional<std::uint64_t> launched_total(const Communicator& communicator) {
  if (communicator.launched_total || communicator.launched.empty()) {
    return communicator.launched_total;
  }
  std::uint64_t total = 0;
  for (const auto& [operation, count] : communicator.launched) total += count;
  return total;
}

bool synchronises_implicitly(const Call& call) {
  const CallKind kind = kind_of(call.function);
  return kind == CallKind::free || kind == CallKind::allocate || kind == CallKind::module;
}

const Thread* main_thread(const Process& process) {
  const Thread* main = find_thread(process, process.pid);
  return main != nullptr || process.threads.empty() ? main : &process.threads.front();
}

const Library* find_library(const Process& process, std::string_view kind) {
  const auto found = std::ranges::find(process.libraries, kind, &Library::kind);
  return found == process.libraries.end() ? nullptr : &*found;
}

std::optional<int> environment_number(const Process& process, const std::string& name) {
  const auto found = process.environment.find(name);
  return found == process.environment.end() ? std::nullopt : parse_number<int>(found->second);
}

}  // namespace gputrace::diagnose
