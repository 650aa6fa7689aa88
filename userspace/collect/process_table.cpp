#include "collect/process_table.h"

#include <algorithm>

#include "collect/rank_numbers.h"

namespace gputrace::collect {
namespace {

constexpr std::size_t kMostProcesses = 2048;
constexpr std::size_t kMostEnded = 128;
constexpr Nanos kKeptAfterJob = kMinute;
constexpr Nanos kRoleSettled = 5 * kSecond;

bool ended_badly(const WatchedProcess& process) {
  const Exit& exit = *process.exit();
  return process.crashed() || exit.status.value_or(0) != 0 || exit.signal;
}

bool has_opened_gpu(const WatchedProcess& process) {
  return !process.constant().devices.empty() || process.role_evidence().has_driver_threads;
}

// What a fork inherited is not its own, so its parent is read before it.
bool comes_first(const WatchedProcess& parent) {
  return parent.profile() ? parent.senses().any_applies() && !parent.senses().was_read()
                          : parent.inspecting_since().has_value();
}

std::set<std::string> communicator_ids(const WatchedProcess& process, Nanos now) {
  std::set<std::string> ids;
  for (const Communicator& communicator : process.history().communicators(now)) {
    if (communicator.id) ids.insert(*communicator.id);
  }
  return ids;
}

void add_launch_evidence(const WatchedProcess& process, RoleEvidence& evidence) {
  const Process& known = process.constant();
  evidence.started = process.started();
  evidence.rank_variable = variable_of(known, "RANK");
  evidence.local_rank = variable_of(known, "LOCAL_RANK");
  evidence.known_launcher = !evidence.forked && (known.rendezvous || is_launchers_name(known.name));
  if (!process.sample()) return;
  for (const Thread& thread : process.sample()->threads) {
    evidence.known_launcher |= waits_for_ranks(thread.python_stack, evidence.forked);
  }
}

}  // namespace

bool ProcessTable::add(Entry process) {
  if (all_.size() == kMostProcesses) {
    ++left_out_;
    return false;
  }
  by_pid_[process->pid()] = process.get();
  all_.push_back(std::move(process));
  return true;
}

WatchedProcess* ProcessTable::find(int pid) const {
  const auto found = by_pid_.find(pid);
  return found != by_pid_.end() ? found->second : nullptr;
}

WatchedProcess* ProcessTable::find(probes::Slot slot) const {
  for (const Entry& process : all_) {
    const auto& probes = process->probes().probes();
    if (probes && probes->slot() == slot) return process.get();
  }
  return nullptr;
}

void ProcessTable::update_roles() {
  std::map<int, RoleEvidence> family;
  for (const auto& [pid, process] : by_pid_) {
    RoleEvidence& evidence = family[pid] = process->role_evidence();
    add_launch_evidence(*process, evidence);
    evidence.launched_at = role_of(*process).launched_at;
    // We know where its memory came from, even if that parent has died since.
    if (by_pid_.contains(evidence.parent_pid) && find(evidence.parent_pid)->maps_gpu_library()) {
      evidence.orphaned = false;
    }
  }
  for (const auto& [pid, role] : assign_roles(family)) {
    WatchedProcess* process = find(pid);
    // An ended worker stays one when its rank is forgotten.
    const bool stays = process->exit() && role_of(*process).role == Role::worker &&
                       !process->role_evidence().works_gpu();
    if (!stays) roles_[process] = role;
    process->follow_steps(role_of(*process).role == Role::rank);
  }
}

RoleOf ProcessTable::role_of(const WatchedProcess& process) const {
  const auto found = roles_.find(&process);
  return found != roles_.end() ? found->second : RoleOf();
}

bool ProcessTable::is_worth_probing(const WatchedProcess& process) const {
  if (!process.profile()->stat.forked_only) return true;
  if (process.sample() && role_of(process).role == Role::rank) return true;
  const WatchedProcess* parent = find(process.parent_pid());
  return parent != nullptr && parent->sample() && !has_opened_gpu(*parent) &&
         parent->role_evidence().communicators.empty();
}

bool ProcessTable::is_worth_reading(const WatchedProcess& process) const {
  if (!process.profile() || !process.senses().any_applies()) return false;
  const WatchedProcess* parent = find(process.parent_pid());
  if (!process.profile()->stat.forked_only || parent == nullptr) return true;
  if (comes_first(*parent)) return false;
  return !has_opened_gpu(*parent) && parent->role_evidence().communicators.empty();
}

bool ProcessTable::is_yet_to_be_read(const WatchedProcess& process) const {
  if (!process.senses().any_applies() || process.senses().was_read()) return false;
  const WatchedProcess* parent = find(process.parent_pid());
  return is_worth_reading(process) ||
         (parent != nullptr && comes_first(*parent) && role_of(process).role != Role::worker);
}

std::vector<int> ProcessTable::live_pids() const {
  std::vector<int> pids;
  for (const Entry& process : all_) {
    if (!process->exit()) pids.push_back(process->pid());
  }
  return pids;
}

void ProcessTable::pin_disagreements() const {
  std::map<std::optional<std::string>, std::vector<nccl::History*>> by_user;
  for (const Entry& process : all_) {
    if (role_of(*process).role == Role::worker) continue;
    by_user[process->constant().user].push_back(&process->history());
  }
  for (auto& [user, histories] : by_user) nccl::pin_disagreements(histories);
}

PeerMarks ProcessTable::missing_peers() const {
  PeerMarks marks;
  std::map<PeerMarks::Communicator, std::set<int>> ranks_held;
  std::map<PeerMarks::Communicator, std::size_t> sizes;
  const Nanos now = monotonic_now();
  for (const Entry& process : all_) {
    if (role_of(*process).role != Role::rank) continue;
    const Process& known = process->constant();
    if (known.job && known.world_size > 1) marks.jobs.insert({*known.job, known.run, known.user});
    for (const Communicator& each : process->history().communicators(now)) {
      if (!each.id || !each.rank || !each.size) continue;
      ranks_held[{*each.id, known.user}].insert(*each.rank);
      sizes[{*each.id, known.user}] = *each.size;
    }
  }
  for (const auto& [id, ranks] : ranks_held) {
    if (ranks.size() < sizes[id]) marks.communicators.insert(id);
  }
  return marks;
}

bool ProcessTable::job_lives(const WatchedProcess& ended, Nanos now) const {
  const std::set<std::string> ids = communicator_ids(ended, now);
  return std::any_of(all_.begin(), all_.end(), [&](const Entry& other) {
    if (other->exit() && now - other->ended_at() > kKeptAfterJob) return false;
    if (other.get() == &ended || other->pid() == role_of(ended).works_for) return true;
    if (role_of(*other).role != Role::rank || other->constant().user != ended.constant().user) {
      return false;
    }
    // Not a later attempt under the same job id.
    const bool same_job = ended.constant().job && other->constant().job == ended.constant().job &&
                          other->constant().run == ended.constant().run;
    if (ids.empty()) return same_job && other->constant().start_time_ns < ended.exit()->time_ns;
    const std::set<std::string> others = communicator_ids(*other, now);
    return std::find_first_of(ids.begin(), ids.end(), others.begin(), others.end()) != ids.end();
  });
}

void ProcessTable::prune(Nanos now, bool expire) {
  std::vector<const WatchedProcess*> ended;
  std::set<const WatchedProcess*> dropped;
  for (const Entry& process : all_) {
    // Its role may not be known until its relatives have been looked at.
    if (!process->exit() ||
        (role_of(*process).role == Role::other && now - process->ended_at() < kRoleSettled))
      continue;
    const Role role = role_of(*process).role;
    const bool tells = role == Role::rank || (role == Role::worker && ended_badly(*process));
    const bool expired =
        expire && now - process->ended_at() > kKeptAfterJob && !job_lives(*process, now);
    if (tells && !expired) {
      ended.push_back(process.get());
    } else {
      dropped.insert(process.get());
    }
  }
  if (ended.size() > kMostEnded) {
    const auto worth = [&](const WatchedProcess* process) {
      return std::tuple(!process->role_evidence().communicators.empty(), ended_badly(*process),
                        process->ended_at());
    };
    std::sort(ended.begin(), ended.end(), [&](auto a, auto b) { return worth(a) > worth(b); });
    dropped.insert(ended.begin() + kMostEnded, ended.end());
  }
  for (const WatchedProcess* process : dropped) {
    roles_.erase(process);
    if (find(process->pid()) == process) by_pid_.erase(process->pid());
  }
  all_.remove_if([&](const Entry& process) { return dropped.contains(process.get()); });
}

std::vector<Process> ProcessTable::describe(
    const std::map<probes::Slot, probes::ProcessCounters>& counters, Nanos now,
    bool with_timeline) const {
  std::vector<Process> processes;
  for (const Entry& watched : all_) {
    const RoleOf role = role_of(*watched);
    // A shell above the ranks is no part of the job; one that we could not read may be.
    const bool unread = watched->unreadable(now) && !watched->profile();
    if (role.role == Role::other && !unread && !watched->maps_gpu_library()) continue;
    Process& process = processes.emplace_back(watched->describe(counters, now, with_timeline));
    process.role = role.role;
    if (!process.unreadable && !process.threads.empty() && is_yet_to_be_read(*watched)) {
      process.unreadable = "its memory has not been read yet; that of its parent comes first";
    }
    if (role.role != Role::rank) process.steps.reset();
    if (role.works_for) process.parent_pid = role.works_for;
  }
  settle_ranks(processes);
  std::sort(processes.begin(), processes.end(), [](const Process& a, const Process& b) {
    return std::tuple(a.role, !a.rank, a.rank, a.pid) < std::tuple(b.role, !b.rank, b.rank, b.pid);
  });
  return processes;
}

}  // namespace gputrace::collect
