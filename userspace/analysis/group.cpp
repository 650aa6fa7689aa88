#include "analysis/group.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/gpu_work.h"
#include "model/functions.h"

namespace gputrace::analysis {
namespace {

const Communicator kNoCommunicator;

bool has_peers(const Communicator* communicator) {
  return communicator->size > 1 && communicator->state != CommunicatorState::destroyed;
}

bool is_held(const Operation& operation) {
  return !operation.launched && !operation.captured && !operation.is_send_or_receive();
}

// What the stack alone shows the rank to be calling on this communicator.
std::optional<Operation> entered_call(const Rank& rank, const Communicator& communicator) {
  if (rank.call == nullptr || rank.thread_is_guess) return std::nullopt;
  const Function* function = find_function(rank.call->function);
  const bool named = function != nullptr && function->kind == CallKind::collective;
  if (!named && !rank.shows(Reason::connecting)) return std::nullopt;
  const auto& arguments = rank.call->arguments;
  const bool on_this = arguments && arguments->communicator
                           ? arguments->communicator == communicator.address
                           : std::ranges::count_if(rank.communicators, has_peers) == 1;
  if (!on_this) return std::nullopt;
  return Operation{.operation = std::string(named ? function->operation() : ""), .launched = false};
}

void count_by_nccl(const Rank& rank, Member& member) {
  const Communicator& communicator = *member.communicator;
  Progress& progress = member.progress;
  progress = {.called = launched_total(communicator),
              .launched = launched_total(communicator),
              .finished = communicator.finished_total,
              .idle_ns = communicator.idle_ns,
              .idle_is_lower_bound = communicator.idle_is_lower_bound};
  if (progress.idle_ns) progress.sources.idle = Source::nccl;
  if (progress.finished) progress.sources.finished = Source::probes;
  if (!progress.launched) return;
  progress.sources.called = progress.sources.launched = Source::nccl;
  if (const auto held = std::ranges::count_if(communicator.operations, is_held); held > 0) {
    member.entering = *std::ranges::find_if(communicator.operations, is_held);
    *progress.called += held;
    progress.sources.called = Source::probes;
  } else if (auto entered = entered_call(rank, communicator)) {
    member.entering = std::move(entered);
    ++*progress.called;
    progress.sources.called = Source::stack;
  }
  if (member.entering) member.entering->position = *progress.launched + 1;
}

void count_by_pytorch(const Rank& rank, Member& member) {
  const ProcessGroup& group = *member.process_group;
  const Source source = group.source == GroupSource::recorder ? Source::recorder
                        : group.source == GroupSource::log    ? Source::log
                                                              : Source::process_group;
  Progress& progress = member.progress;
  const auto source_of = [&](bool known) { return known ? std::optional(source) : std::nullopt; };
  progress.called = group.called;
  progress.started = group.started;
  progress.finished = group.finished;
  progress.sources.called = source;
  progress.sources.started = source_of(group.started.has_value());
  progress.sources.finished = source_of(group.finished.has_value());
  // NCCL's counters also move while a long transfer does.
  const bool nccl_moved = progress.idle_ns && !progress.idle_is_lower_bound;
  const auto exact = idle_by_pytorch(*rank.host, group);
  const auto idle = exact ? exact : group.idle_ns;
  if (!idle || (nccl_moved && progress.idle_ns < idle)) return;
  progress.idle_ns = idle;
  progress.idle_is_lower_bound = !exact && group.idle_is_lower_bound;
  progress.sources.idle = source;
}

bool is_going(const Rank& rank, const Communicator& communicator) {
  return rank.state == RankState::exited || communicator.state == CommunicatorState::destroying ||
         communicator.state == CommunicatorState::destroyed;
}

// For each host, the ids of the live communicators that span the job.
std::map<const Snapshot*, std::set<std::string_view>> world_ids(const std::vector<Rank>& ranks,
                                                                std::optional<int> size) {
  std::map<const Snapshot*, std::set<std::string_view>> ids;
  for (const Rank& rank : ranks) {
    for (const Communicator* one : rank.communicators) {
      if (one->id && one->size == size && !is_going(rank, *one)) ids[rank.host].insert(*one->id);
    }
  }
  return ids;
}

// A communicator that ended before its memory was read is known only by its init call's unique id,
// which differs from the hash that its peers go by.
std::string_view id_for(const Rank& rank, const Communicator& communicator, std::optional<int> size,
                        const std::set<std::string_view>& worlds) {
  const bool stray = is_going(rank, communicator) && !communicator.local_ranks &&
                     worlds.size() == 1 && communicator.size == size &&
                     std::ranges::count(rank.communicators, size, &Communicator::size) == 1;
  return stray ? *worlds.begin() : *communicator.id;
}

int size_seen_by(const Member& member) {
  return *(member.process_group != nullptr ? member.process_group->size
                                           : member.communicator->size);
}

// NCCL 2.18 to 2.23 gives two splits of one colour the same id, and so does NCCL_COMM_ID. Their
// counts must not be compared.
bool is_ambiguous(const Group& group) {
  return std::ranges::adjacent_find(group.members, [](const Member& a, const Member& b) {
           return a.group_rank == b.group_rank || size_seen_by(a) != size_seen_by(b);
         }) != group.members.end();
}

// Sorts communicators and process groups into groups, by a key that is equal on all members.
// PyTorch's come first.
class GroupFinder {
 public:
  void add_process_groups(const Rank& rank, std::size_t index) {
    for (const ProcessGroup& one : rank.process->process_groups) {
      if (!one.rank || one.size.value_or(0) < 2 || rank.shares_process) continue;
      // The groups of a device mesh can share a name, but not their first rank.
      const std::string key =
          fmt::format("{} {} {}", one.backend, one.name, one.global_rank(0).value_or(-1));
      Group& group = groups_[key];
      group.name = one.label();
      group.backend = one.backend;
      Member& member = group.members.emplace_back(index, *one.rank, &kNoCommunicator, &one);
      for (const Communicator* used : rank.communicators) {
        // A pair's communicator for sends and receives is a group of its own.
        if (!one.communicator || used->address != one.communicator || used->size != one.size ||
            used->state == CommunicatorState::destroyed) {
          continue;
        }
        member.communicator = used;
        joined_.insert(used);
        if (used->id) key_of_id_[*(group.communicator = used->id)] = key;
      }
    }
  }

  void add_communicator(const Communicator& one, std::string_view id, std::size_t index) {
    if (joined_.contains(&one)) return;
    const auto known = key_of_id_.find(id);
    Group& group = groups_[known != key_of_id_.end() ? known->second : "~" + std::string(id)];
    group.communicator = id;
    // PyTorch may not have told us this rank's communicator, though it did for a peer.
    const auto same = known == key_of_id_.end()
                          ? group.members.end()
                          : std::ranges::find(group.members, index, &Member::rank);
    if (same != group.members.end() && same->communicator == &kNoCommunicator) {
      same->communicator = &one;
    } else {
      group.members.emplace_back(index, *one.rank, &one);
    }
  }

  std::map<std::string, Group> take() && { return std::move(groups_); }

 private:
  std::map<std::string, Group> groups_;
  std::map<std::string, std::string, std::less<>> key_of_id_;
  std::set<const Communicator*> joined_;
};

void keep_least(std::optional<std::uint64_t>& least, std::optional<std::uint64_t> value) {
  if (value && (!least || value < least)) least = value;
}

void count(Group& group, const std::vector<Rank>& ranks) {
  group.size = size_seen_by(group.members.front());
  group.numbered_by_pytorch = std::ranges::all_of(group.members, [](const Member& member) {
    return member.process_group != nullptr && member.process_group->called;
  });
  for (Member& member : group.members) {
    count_by_nccl(ranks[member.rank], member);
    if (group.numbered_by_pytorch) count_by_pytorch(ranks[member.rank], member);
    keep_least(group.least_called, member.progress.called);
    keep_least(group.least_launched, member.progress.launched);
    group.most_called = std::max(group.most_called, member.progress.called);
    group.most_finished = std::max(group.most_finished, member.progress.finished);
  }
}

// The one kind of collective of which `ahead` has launched more than `behind`.
std::string only_extra_kind(const Communicator& ahead, const Communicator* behind) {
  std::string kind;
  for (const auto& [name, count] : ahead.launched) {
    if (behind != nullptr && behind->launched.contains(name) &&
        behind->launched.at(name) >= count) {
      continue;
    }
    if (!kind.empty()) return "";
    kind = name;
  }
  return kind;
}

}  // namespace

const Member* Group::find(int group_rank) const {
  const auto found = std::ranges::lower_bound(members, group_rank, {}, &Member::group_rank);
  return found != members.end() && found->group_rank == group_rank ? &*found : nullptr;
}

std::vector<Group> find_groups(std::vector<Rank>& ranks, std::optional<int> size) {
  GroupFinder finder;
  for (std::size_t i = 0; i < ranks.size(); ++i) finder.add_process_groups(ranks[i], i);
  auto worlds = world_ids(ranks, size);
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    for (const Communicator* one : ranks[i].communicators) {
      if (!one->id || !one->rank || one->size.value_or(0) < 2) continue;
      finder.add_communicator(*one, id_for(ranks[i], *one, size, worlds[ranks[i].host]), i);
    }
  }
  std::vector<Group> groups;
  for (auto& [key, group] : std::move(finder).take()) {
    std::ranges::sort(group.members, {}, &Member::group_rank);
    if (is_ambiguous(group)) continue;
    count(group, ranks);
    place_gpus(group, ranks);
    for (std::size_t i = 0; i < group.members.size(); ++i) {
      ranks[group.members[i].rank].memberships.push_back({groups.size(), i});
    }
    groups.push_back(std::move(group));
  }
  return groups;
}

GroupCall to_group_call(const RecordedCall& call, std::optional<std::uint64_t> sequence) {
  return {{.position = sequence,
           .operation = call.operation,
           .datatype = call.datatype,
           .peer = call.peer},
          &call};
}

GroupCall launched_at(const Group& group, std::uint64_t position) {
  const Member* ahead = nullptr;
  const Member* entering = nullptr;
  const Communicator* behind = nullptr;
  for (const Member& member : group.members) {
    for (const Operation& operation : member.communicator->operations) {
      if (operation.position == position && !operation.is_send_or_receive()) return {operation};
    }
    const auto launched = member.progress.launched;
    if (!launched) continue;
    if (*launched + 1 == position) behind = member.communicator;
    if (*launched + 1 == position && member.entering) entering = &member;
    if (launched >= position && (ahead == nullptr || launched < ahead->progress.launched)) {
      ahead = &member;
    }
  }
  if (ahead == nullptr) return {entering != nullptr ? *entering->entering : Operation{position}};
  return {{.position = position, .operation = only_extra_kind(*ahead->communicator, behind)}};
}

GroupCall called_at(const Group& group, std::uint64_t number) {
  if (!group.numbered_by_pytorch) return launched_at(group, number);
  for (const Member& member : group.members) {
    if (const RecordedCall* call = member.process_group->call_at(number)) {
      return to_group_call(*call, number);
    }
  }
  return {{.position = number}};
}

}  // namespace gputrace::analysis
