#include "probes/process_probes.h"

#include <algorithm>

#include "probes/budget.h"
#include "probes/leftovers.h"
#include "probes/queries.h"

namespace gputrace::probes {
namespace {

// A function that was hot once, as copies are while a model loads, gets another chance.
constexpr Nanos kSampledFor = 5 * kMinute;

// A return probe is the cheaper kind, but an exception or a cancellation cannot pass through it. So
// even --uretprobes puts none on a call that waits.
bool is_hot_and_brief(const PlannedFunction& function) {
  return launches_work(function.kind());
}

// Syncs and graph launches are a step's beats. A sync's return also tells the wait for the GPU.
Worth worth_of(Api api, CallKind kind, ProbeKind part) {
  if (api == Api::nccl && part == ProbeKind::entry) return Worth::history;
  const bool is_beat =
      kind == CallKind::sync || (kind == CallKind::graph_launch && part == ProbeKind::entry);
  return is_beat ? Worth::rhythm : Worth::latency;
}

}  // namespace

std::span<const std::uint64_t> ProcessProbes::Probe::addresses() const {
  if (part == ProbeKind::exit && trap != GT_TRAP_RETURN_PROBE) return function->sites.returns;
  return {&function->sites.entry, 1};
}

Result<std::shared_ptr<ProcessProbes>> ProcessProbes::create(std::shared_ptr<CallProgram> program,
                                                             Tracee tracee) {
  const auto slot = program->claim_slot();
  if (!slot) return fail("at most {} processes can be probed; select fewer", GT_MAX_PROCESSES);
  return std::shared_ptr<ProcessProbes>(new ProcessProbes(std::move(program), tracee, *slot));
}

ProcessProbes::ProcessProbes(std::shared_ptr<CallProgram> program, Tracee tracee, Slot slot)
    : program_(std::move(program)),
      tracee_(tracee),
      slot_(slot),
      gates_(*program_, slot),
      counted_at_(monotonic_now()) {}

ProcessProbes::~ProcessProbes() {
  detach();
  program_->release_slot(slot_);
}

Result<> ProcessProbes::attach(const TracedLibrary& library) {
  const std::lock_guard lock(changing_);
  if (detached_) return {};
  const Api api = library.plan->api();
  int copy = 0;
  for (const TracedLibrary& known : libraries_) {
    if (known.plan == library.plan) return {};
    copy += known.plan->api() == api ? 1 : 0;
  }
  if (copy == GT_MAX_COPIES)
    return fail("it has loaded too many copies of {}", library.module.path);
  libraries_.push_back(library);
  if (library.plan->misses_launches()) gates_.note_unprobed_launches();
  if (library.launch_counter) set_launch_counter(copy, *library.launch_counter);
  std::size_t left_out = 0;
  for (const PlannedFunction& function : library.plan->functions()) {
    if (const auto id = program_->identify(function, api, copy)) {
      add_probes(function, *id, api, copy);
    } else {
      ++left_out;
    }
  }
  auto installed =
      install(select([&](const Probe& probe) { return probe.library + 1 == libraries_.size(); }),
              permanent_);
  if (left_out > 0) return fail("{} functions too many to probe; narrow --add", left_out);
  return installed;
}

void ProcessProbes::add_probes(const PlannedFunction& function, FunctionId id, Api api, int copy) {
  const gt_trap entry = function.sites.entry_is_emulated ? GT_TRAP_EMULATED : GT_TRAP_STEPPED;
  const gt_trap exit = is_hot_and_brief(function) && program_->may_use_return_probes()
                           ? GT_TRAP_RETURN_PROBE
                           : GT_TRAP_STEPPED;
  // A perf uprobe takes tens of milliseconds to detach, and a job calls few of the functions. Those
  // that it calls only once are worth the wait, as is every call where there is no budget.
  const bool deferred = !attaches_together(*program_, tracee_) && program_->options().budget > 0 &&
                        function.kind() != CallKind::init &&
                        function.kind() != CallKind::teardown && work_of(function.row) != GT_LOOKUP;
  gates_.declare(id, function, api, copy, deferred);
  // Exits come first, so that no call is let in before its return can be seen.
  if (exit == GT_TRAP_RETURN_PROBE || !function.sites.returns.empty()) {
    probes_.push_back({libraries_.size() - 1, &function, id, ProbeKind::exit, exit, deferred});
  }
  probes_.push_back({libraries_.size() - 1, &function, id, ProbeKind::entry, entry});
  const std::lock_guard lock(ids_mutex_);
  ids_[&function] = id;
}

std::vector<std::size_t> ProcessProbes::select(const Filter& filter) const {
  std::vector<std::size_t> chosen;
  for (std::size_t index = 0; index < probes_.size(); ++index) {
    if (!probes_[index].deferred && filter(probes_[index])) chosen.push_back(index);
  }
  return chosen;
}

Result<> ProcessProbes::install(const std::vector<std::size_t>& probes,
                                std::list<LinkGroup>& into) {
  std::map<std::size_t, std::vector<std::size_t>> groups;
  for (const std::size_t index : probes) {
    groups[attaches_together(*program_, tracee_) ? probes_[index].library : index].push_back(index);
  }
  for (auto& [key, group] : groups) {
    auto link_group = attach_group(std::move(group));
    if (!link_group) return propagate(link_group);
    for (const std::size_t index : link_group->probes) {
      gates_.open(probes_[index].id, probes_[index].part, link_group->link);
    }
    into.push_back(std::move(*link_group));
  }
  return {};
}

Result<ProcessProbes::LinkGroup> ProcessProbes::attach_group(std::vector<std::size_t> probes) {
  const auto in_use = [&](const LinkGroup& link_group) { return link_group.link == last_link_; };
  do {
    ++last_link_;
  } while (last_link_ == 0 || last_link_ == GT_QUERY_LINK ||
           std::any_of(permanent_.begin(), permanent_.end(), in_use));

  std::vector<Site> sites;
  for (const std::size_t index : probes) {
    const Probe& probe = probes_[index];
    const gt_cookie cookie{.parts = {slot_, probe.id, last_link_,
                                     static_cast<std::uint8_t>(probe.trap),
                                     probe.part == ProbeKind::exit}};
    for (const std::uint64_t address : probe.addresses()) sites.push_back({address, cookie});
  }
  const auto& file = *libraries_[probes_[probes.front()].library].module.elf;
  auto links = attach_sites(*program_, file, tracee_, sites);
  if (!links) return propagate(links);
  return LinkGroup{last_link_, std::move(probes), std::move(*links)};
}

void ProcessProbes::remove(std::list<LinkGroup>& link_groups) {
  for (const LinkGroup& link_group : link_groups) {
    for (const std::size_t index : link_group.probes) {
      gates_.close(probes_[index].id, probes_[index].part);
    }
  }
  std::vector<Link> links;
  for (; !link_groups.empty(); link_groups.pop_front()) {
    if (!attaches_together(*program_, tracee_)) continue;
    for (Link& link : link_groups.front().links) links.push_back(std::move(link));
  }
  close_together(std::move(links));
}

Result<> ProcessProbes::cut_back() {
  const std::lock_guard lock(changing_);
  if (detached_) return {};
  gt_process& process = program_->process(slot_);
  if (std::atomic_ref(process.queries_overspent).exchange(0) != 0) remove_queries();
  if (std::atomic_ref(process.calls_overspent).exchange(0) == 0) return {};
  const bool was_open = !window_.empty();
  remove(window_);
  const std::vector<std::size_t> chosen = too_expensive();
  for (const std::size_t index : chosen) {
    for (Probe& probe : probes_) {
      // An exit probe is of no use without its entry probe.
      const bool follows = probe.id == probes_[index].id && probe.part == ProbeKind::exit;
      if (follows || &probe == &probes_[index]) probe.sampled_since = monotonic_now();
    }
  }
  if (was_open || !chosen.empty()) window_closed_ = true;
  if (!chosen.empty()) std::atomic_ref(process.is_sampled) = 1;
  return stop_holding_sampled();
}

std::vector<std::size_t> ProcessProbes::too_expensive() {
  ProcessCounters counters = std::move(program_->read_counters(slot_)[slot_]);
  const auto charged = [&](const Probe& probe) {
    const gt_stats& stats = counters[probe.id].stats;
    return static_cast<Nanos>(probe.part == ProbeKind::entry ? stats.entries_charged_ns
                                                             : stats.returns_charged_ns);
  };
  std::vector<ProbeCost> costs;
  Nanos explained = 0;
  for (std::size_t index = 0; index < probes_.size(); ++index) {
    const Probe& probe = probes_[index];
    const Nanos cost = charged(probe) - probe.charged_before;
    explained += cost;
    const Api api = libraries_[probe.library].plan->api();
    if (!probe.sampled_since && !probe.deferred)
      costs.push_back({index, cost, worth_of(api, probe.function->kind(), probe.part)});
  }
  const Nanos interval = monotonic_now() - counted_at_;
  const auto allowance =
      std::llround(program_->spending_rate() * program_->options().standing_share *
                   static_cast<double>(interval));
  const Nanos negligible = program_->most_credit() / 50;
  auto chosen = choose_to_sample(std::move(costs), allowance, negligible);
  if (!chosen.empty() || interval > program_->options().burst / 10) {
    counted_at_ += interval;
    for (Probe& probe : probes_) probe.charged_before = charged(probe);
  }
  // Hits that no function accounts for come from a `ret` that untraced callers share.
  unexplained_alarms_ = explained < negligible ? unexplained_alarms_ + 1 : 0;
  constexpr int kMostUnexplained = 3;
  if (unexplained_alarms_ < kMostUnexplained) return chosen;
  return select([](const Probe& probe) {
    return !probe.sampled_since && probe.part == ProbeKind::exit &&
           probe.function->sites.tail_calls;
  });
}

// Replaces each permanent group that holds a sampled probe. The new one is attached before the old
// one goes, so that the probes which stay miss nothing.
Result<> ProcessProbes::stop_holding_sampled() {
  const auto is_sampled = [&](std::size_t index) {
    return probes_[index].sampled_since.has_value();
  };
  std::list<LinkGroup> replaced;
  std::vector<std::size_t> staying;
  for (auto next = permanent_.begin(); next != permanent_.end();) {
    const auto link_group = next++;
    if (std::none_of(link_group->probes.begin(), link_group->probes.end(), is_sampled)) continue;
    std::remove_copy_if(link_group->probes.begin(), link_group->probes.end(),
                        std::back_inserter(staying), is_sampled);
    replaced.splice(replaced.end(), permanent_, link_group);
  }
  auto installed = install(staying, permanent_);
  if (installed) {
    for (LinkGroup& link_group : replaced) {
      std::erase_if(link_group.probes, [&](std::size_t index) { return !is_sampled(index); });
    }
  }
  remove(replaced);
  return installed;
}

Result<> ProcessProbes::open_window() {
  const std::lock_guard lock(changing_);
  if (!window_closed_.exchange(false)) return {};
  const Nanos now = monotonic_now();
  const auto recovered = select([&](const Probe& probe) {
    return probe.sampled_since && now - *probe.sampled_since > kSampledFor;
  });
  for (const std::size_t index : recovered) probes_[index].sampled_since.reset();
  const auto sampled = select([](const Probe& probe) { return probe.sampled_since.has_value(); });
  std::atomic_ref(program_->process(slot_).is_sampled) = sampled.empty() ? 0 : 1;
  if (auto installed = install(recovered, permanent_); !installed) return installed;
  return install(sampled, window_);
}

Result<> ProcessProbes::start_timing(FunctionId id) {
  const std::lock_guard lock(changing_);
  const auto probe = std::find_if(probes_.begin(), probes_.end(), [&](const Probe& each) {
    return each.id == id && each.deferred;
  });
  if (detached_ || probe == probes_.end()) return {};
  probe->deferred = false;
  if (probe->sampled_since) return {};  // it comes with the next window
  return install({static_cast<std::size_t>(probe - probes_.begin())}, permanent_);
}

Result<> ProcessProbes::attach_queries() {
  const std::lock_guard lock(changing_);
  if (detached_ || has_queries_.exchange(true)) return {};
  for (const TracedLibrary& library : libraries_) {
    auto links =
        attach_sites(*program_, *library.module.elf, tracee_, query_sites(*library.plan, slot_));
    if (!links) return propagate(links);
    std::ranges::move(*links, std::back_inserter(queries_));
  }
  return {};
}

Result<> ProcessProbes::detach_queries() {
  const std::lock_guard lock(changing_);
  remove_queries();
  return {};
}

void ProcessProbes::remove_queries() {
  if (!has_queries_) return;
  queries_detached_at_ = monotonic_now();
  has_queries_ = false;
  queries_.clear();
}

// Detaching one probe at a time takes long, and no budget is enforced meanwhile.
void ProcessProbes::put_busiest_first() {
  const ProcessCounters counters = std::move(program_->read_counters(slot_)[slot_]);
  const auto hits = [&](const LinkGroup& link_group) {
    const auto found = counters.find(probes_[link_group.probes.front()].id);
    return found != counters.end() ? found->second.stats.entered : 0;
  };
  permanent_.sort([&](const LinkGroup& a, const LinkGroup& b) { return hits(a) > hits(b); });
}

void ProcessProbes::detach() {
  const std::lock_guard lock(changing_);
  detached_ = true;
  window_closed_ = false;
  remove_queries();
  permanent_.splice(permanent_.begin(), window_);
  if (!attaches_together(*program_, tracee_) && !permanent_.empty()) put_busiest_first();
  remove(permanent_);
}

Result<> ProcessProbes::clear_leftovers(const target::AddressSpace& space, Nanos rest) {
  std::unique_lock lock(changing_);
  const std::vector<TracedLibrary> libraries = libraries_;
  std::vector<std::set<std::uint64_t>> own(libraries.size());
  for (const Probe& probe : probes_) {
    const auto addresses = probe.addresses();
    if (!probe.deferred) own[probe.library].insert(addresses.begin(), addresses.end());
  }
  for (std::size_t i = 0; has_queries_ && i < libraries.size(); ++i) {
    for (const Site& site : query_sites(*libraries[i].plan, slot_)) own[i].insert(site.address);
  }
  lock.unlock();
  Result<> all;
  for (std::size_t i = 0; i < libraries.size(); ++i) {
    auto one = probes::clear_leftovers(*program_, tracee_, space, libraries[i], own[i], rest);
    if (!one) all = std::move(one);
  }
  return all;
}

std::optional<FunctionId> ProcessProbes::id_of(const PlannedFunction& function) const {
  const std::lock_guard lock(ids_mutex_);
  const auto found = ids_.find(&function);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Nanos> ProcessProbes::window_due() const {
  if (!window_closed_) return std::nullopt;
  return std::atomic_ref(program_->process(slot_).window_due_ns).load();
}

std::optional<Nanos> ProcessProbes::queries_due() const {
  if (has_queries_) return std::nullopt;
  return std::atomic_ref(program_->process(slot_).queries_due_ns).load();
}

std::optional<Nanos> ProcessProbes::queries_detached_at() const {
  return has_queries_ ? std::nullopt : std::optional(queries_detached_at_.load());
}

std::uint64_t ProcessProbes::lost_events() const {
  return std::atomic_ref(program_->process(slot_).lost_events).load();
}

void ProcessProbes::set_launch_counter(int copy, const LaunchCounter& counter) {
  program_->process(slot_).counters[copy] = {
      .words = counter.words,
      .offset = counter.offset,
      .pointer_offset =
          counter.pointer_offset ? static_cast<std::int32_t>(*counter.pointer_offset) : -1};
}

}  // namespace gputrace::probes
