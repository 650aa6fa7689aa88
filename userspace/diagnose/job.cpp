#include "diagnose/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "model/functions.h"

namespace gputrace::diagnose {
namespace {

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t size) : parent_(size) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }
  std::size_t find(std::size_t item) {
    while (parent_[item] != item) item = parent_[item] = parent_[parent_[item]];
    return item;
  }
  void join(std::size_t a, std::size_t b) {
    a = find(a);
    b = find(b);
    parent_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<std::size_t> parent_;
};

std::vector<Rank> all_ranks(const std::vector<Snapshot>& hosts) {
  std::vector<Rank> ranks;
  for (const Snapshot& host : hosts) {
    std::unordered_map<int, std::vector<const Process*>> workers;
    for (const Process& process : host.processes) {
      if (process.role == Role::worker && process.parent_pid) {
        workers[*process.parent_pid].push_back(&process);
      }
    }
    for (const Process& process : host.processes) {
      if (process.role != Role::rank) continue;
      for (Rank& rank : ranks_of(host, process)) {
        rank.workers = workers[process.pid];
        ranks.push_back(std::move(rank));
      }
    }
  }
  return ranks;
}

std::vector<std::vector<Rank>> split_by_communicator(std::vector<Rank> ranks) {
  DisjointSets sets(ranks.size());
  std::unordered_map<std::string_view, std::size_t> first_with;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (i > 0 && ranks[i].process == ranks[i - 1].process) sets.join(i, i - 1);
    for (const Communicator* communicator : ranks[i].communicators) {
      if (communicator->id) sets.join(i, first_with.emplace(*communicator->id, i).first->second);
    }
  }
  std::vector<std::vector<Rank>> parts(ranks.size());
  for (std::size_t i = 0; i < ranks.size(); ++i) parts[sets.find(i)].push_back(std::move(ranks[i]));
  std::erase_if(parts, [](const auto& part) { return part.empty(); });
  return parts;
}

// Equal for ranks that were started together. Null for a process that stands alone.
std::optional<std::string> launch_key(const Rank& rank) {
  const Process& process = *rank.process;
  if (process.job) return "job " + *process.job;
  const auto address = process.environment.find("MASTER_ADDR");
  const auto port = environment_number(process, "MASTER_PORT");
  if (address != process.environment.end() && port) {
    const bool local = address->second == "localhost" || address->second.starts_with("127.");
    return fmt::format("master {}:{}", local ? rank.host->name : address->second, *port);
  }
  if (!process.parent_pid || !rank.number) return std::nullopt;
  return fmt::format("parent {} {}", *process.parent_pid, rank.host->name);
}

std::vector<Job> join_by_launch(std::vector<std::vector<Rank>> parts) {
  constexpr std::size_t kMostCandidates = 8;  // keeps a thousand restarts from costing their square
  std::vector<Job> jobs;
  std::vector<std::unordered_set<int>> numbers;
  std::unordered_map<std::string, std::vector<std::size_t>> jobs_with;
  for (std::vector<Rank>& part : parts) {
    std::size_t into = jobs.size();
    if (const auto key = launch_key(part.front())) {
      std::vector<std::size_t>& candidates = jobs_with[*key];
      const auto fits = std::ranges::find_if(candidates, [&](std::size_t job) {
        return std::ranges::none_of(part, [&](const Rank& rank) {
          return rank.number && numbers[job].contains(*rank.number);
        });
      });
      if (fits != candidates.end()) {
        into = *fits;
      } else if (candidates.size() < kMostCandidates) {
        candidates.push_back(into);
      }
    }
    jobs.resize(std::max(jobs.size(), into + 1));
    numbers.resize(jobs.size());
    for (Rank& rank : part) {
      if (rank.number) numbers[into].insert(*rank.number);
      jobs[into].ranks.push_back(std::move(rank));
    }
  }
  return jobs;
}

bool has_peers(const Communicator* communicator) {
  return communicator->size > 1 && communicator->state != CommunicatorState::destroyed;
}

std::optional<std::uint64_t> collectives_called(const Rank& rank, const Communicator& of) {
  const auto launched = launched_total(of);
  if (!launched) return std::nullopt;
  const auto held = std::ranges::count_if(of.operations, [](const Operation& operation) {
    return !operation.launched && !operation.captured && !is_point_to_point(operation);
  });
  if (held > 0) return *launched + held;
  if (rank.call == nullptr || rank.thread_is_guess ||
      kind_of(rank.call->function) != CallKind::collective) {
    return launched;
  }
  const auto& arguments = rank.call->arguments;
  const bool on_this = arguments && arguments->communicator
                           ? arguments->communicator == of.address
                           : std::ranges::count_if(rank.communicators, has_peers) == 1;
  return *launched + (on_this ? 1 : 0);
}

// NCCL 2.18 to 2.23 gives two splits of one colour the same id, and so does NCCL_COMM_ID. Their
// counts must not be compared.
bool is_ambiguous(const Group& group) {
  return std::ranges::adjacent_find(group.members, [](const Member& a, const Member& b) {
           return a.communicator->rank == b.communicator->rank ||
                  a.communicator->size != b.communicator->size;
         }) != group.members.end();
}

bool is_going(const Rank& rank, const Communicator& communicator) {
  return rank.state == RankState::exited || communicator.state == CommunicatorState::destroying ||
         communicator.state == CommunicatorState::destroyed;
}

// For each host, the ids of the live communicators that span the job.
std::map<const Snapshot*, std::set<std::string_view>> world_ids(const Job& job) {
  std::map<const Snapshot*, std::set<std::string_view>> ids;
  for (const Rank& rank : job.ranks) {
    for (const Communicator* one : rank.communicators) {
      if (one->id && one->size == job.size && !is_going(rank, *one))
        ids[rank.host].insert(*one->id);
    }
  }
  return ids;
}

// A communicator that ended before its memory was read is known only by its init call's unique id,
// which differs from the hash that its peers go by.
std::string_view id_for(const Job& job, const Rank& rank, const Communicator& communicator,
                        const std::set<std::string_view>& worlds) {
  const bool stray = is_going(rank, communicator) && !communicator.local_ranks &&
                     worlds.size() == 1 && communicator.size == job.size &&
                     std::ranges::count(rank.communicators, job.size, &Communicator::size) == 1;
  return stray ? *worlds.begin() : *communicator.id;
}

void find_groups(Job& job) {
  auto worlds = world_ids(job);
  std::map<std::string_view, Group> by_id;
  for (std::size_t i = 0; i < job.ranks.size(); ++i) {
    for (const Communicator* one : job.ranks[i].communicators) {
      if (!one->id || !one->rank || one->size.value_or(0) < 2) continue;
      const Rank& rank = job.ranks[i];
      by_id[id_for(job, rank, *one, worlds[rank.host])].members.push_back(
          {i, one, collectives_called(rank, *one)});
    }
  }
  for (auto& [id, group] : by_id) {
    std::ranges::sort(group.members, {}, [](const Member& m) { return m.communicator->rank; });
    if (is_ambiguous(group)) continue;
    group.id = id;
    group.size = *group.members.front().communicator->size;
    for (const Member& member : group.members) {
      job.ranks[member.rank].seats.push_back({job.groups.size(), member.communicator});
      if (!member.called) continue;
      group.least_called = std::min(*member.called, group.least_called.value_or(*member.called));
      group.most_called = std::max(member.called, group.most_called);
    }
    job.groups.push_back(std::move(group));
  }
}

void complete_job(Job& job) {
  std::ranges::sort(job.ranks, {}, [](const Rank& rank) {
    return std::tuple(!rank.number, rank.number, rank.host, rank.process->pid);
  });
  for (const Rank& rank : job.ranks) {
    if (!job.name) job.name = rank.process->job;
    job.size = std::max(job.size, rank.process->world_size);
    for (const Communicator* one : rank.communicators) job.size = std::max(job.size, one->size);
  }
  if (job.size) job.size = std::max(*job.size, static_cast<int>(job.ranks.size()));
  find_groups(job);
}

}  // namespace

const Member* Group::find(int rank) const {
  const auto found = std::ranges::lower_bound(
      members, rank, {}, [](const Member& member) { return *member.communicator->rank; });
  return found != members.end() && found->communicator->rank == rank ? &*found : nullptr;
}

bool Job::saw_every_rank() const {
  return !size || *size == static_cast<int>(ranks.size());
}

bool Job::stalled() const {
  return std::ranges::any_of(ranks, &Rank::stuck);
}

std::vector<Job> find_jobs(const std::vector<Snapshot>& hosts) {
  std::vector<Job> jobs = join_by_launch(split_by_communicator(all_ranks(hosts)));
  for (Job& job : jobs) complete_job(job);
  return jobs;
}

}  // namespace gputrace::diagnose
