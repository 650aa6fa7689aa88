#include "probes/call_program.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "calls.skel.h"
#include "ebpf/features.h"
#include "ebpf/iterator.h"
#include "model/codes.h"
#include "probes/return_hazard.h"
#include "probes/uprobes.h"

namespace gputrace::probes {
namespace {

constexpr std::size_t kProcessTableSize = sizeof(gt_process) * GT_MAX_PROCESSES;

// PyTorch's forward and backward threads take turns, so a step pays for the hits of both.
constexpr double kBudgetSpent = 0.5;
// Short windows can come more often.
constexpr int kWindowsInABurst = 4;

template <typename Key, typename Value>
void for_each_entry(const bpf_map* map,
                    const std::function<void(const Key&, const Value&)>& visit) {
  constexpr std::uint32_t kBatch = 64;
  std::vector<Key> keys(kBatch);
  std::vector<Value> values(kBatch);
  std::uint64_t position = 0;
  for (void* from = nullptr;; from = &position) {
    std::uint32_t count = kBatch;
    const int status = bpf_map_lookup_batch(bpf_map__fd(map), from, &position, keys.data(),
                                            values.data(), &count, nullptr);
    if (status != 0 && status != -ENOENT) return;
    for (std::uint32_t i = 0; i < count; ++i) visit(keys[i], values[i]);
    if (status != 0) return;
  }
}

template <typename Key, typename Value>
void erase_slot(const bpf_map* map, Slot slot) {
  for_each_entry<Key, Value>(map, [&](const Key& key, const Value& /*value*/) {
    if (key.slot == slot) bpf_map_delete_elem(bpf_map__fd(map), &key);
  });
}

template <typename Value>
std::optional<Value> look_up(const bpf_map* map, const gt_process_key& key) {
  Value value{};
  if (bpf_map_lookup_elem(bpf_map__fd(map), &key, &value) != 0) return std::nullopt;
  return value;
}

void add_shard(gt_stats& sum, const gt_stats& shard) {
  sum.entered += shard.entered;
  sum.returned += shard.returned;
  sum.bytes += shard.bytes;
  sum.total_ns += shard.total_ns;
  sum.max_ns = std::max(sum.max_ns, shard.max_ns);
  sum.last_entry_ns = std::max(sum.last_entry_ns, shard.last_entry_ns);
  sum.entries_charged_ns += shard.entries_charged_ns;
  sum.returns_charged_ns += shard.returns_charged_ns;
  for (int bucket = 0; bucket < GT_BUCKETS; ++bucket) sum.buckets[bucket] += shard.buckets[bucket];
}

}  // namespace

Result<std::shared_ptr<CallProgram>> CallProgram::load(const ProgramOptions& options,
                                                       EventReader reader) {
  ebpf::prepare();
  if (const auto missing = ebpf::missing_helper(BPF_FUNC_get_attach_cookie))
    return fail("{}", *missing);
  std::shared_ptr<CallProgram> program(new CallProgram(options));
  program->multi_problem_ =
      options.force_perf_uprobes ? "turned off by --perf-uprobes" : uprobe_multi_problem();
  if (const auto problem = perf_uprobe_problem(); problem && program->multi_problem_) {
    return fail("{}", *problem);
  }
  program->return_probe_problem_ =
      options.use_return_probes ? return_probe_problem() : "off unless --uretprobes is given";
  calls_bpf* skeleton = program->skeleton_ = calls_bpf__open();
  if (skeleton == nullptr) return ebpf::explain(errno, "cannot open the call probes");
  program->configure();
  if (calls_bpf__load(skeleton) != 0) return ebpf::explain(errno, "cannot load the call probes");

  void* table = ::mmap(nullptr, kProcessTableSize, PROT_READ | PROT_WRITE, MAP_SHARED,
                       bpf_map__fd(skeleton->maps.processes), 0);
  if (table == MAP_FAILED) return fail_errno(errno, "cannot map the table of processes");
  program->processes_ = static_cast<gt_process*>(table);

  // Teaches the programs our pid namespace.
  const auto listed = ebpf::iterate<gt_thread_calls>(skeleton->progs.list_open_calls, ::getpid());
  if (!listed) return propagate(listed);

  auto ring = ebpf::Ring::open(skeleton->maps.events, [reader = std::move(reader)](auto record) {
    reader(*reinterpret_cast<const gt_call_event*>(record.data()));
  });
  if (!ring) return propagate(ring);
  program->events_ = std::move(*ring);
  return program;
}

void CallProgram::configure() {
  auto& constants = *skeleton_->rodata;
  constants.credit_divisor = options_.budget > 0 ? std::llround(1 / spending_rate()) : 0;
  constants.most_credit_ns = most_credit();
  constants.window_credit_ns = most_credit() / kWindowsInABurst;
  constants.slow_call_ns = options_.slow_call;
  constants.wake_above_bytes = options_.ring_bytes / 8;
  for (int type = 0; type < std::ssize(constants.datatype_sizes); ++type) {
    constants.datatype_sizes[type] = datatype_size(type).value_or(0);
  }
  // Typical figures, until this host's have been measured.
  set_trap_cost(GT_TRAP_EMULATED, 1200);
  set_trap_cost(GT_TRAP_STEPPED, 4000);
  set_trap_cost(GT_TRAP_RETURN_PROBE, 600);
  bpf_map__set_max_entries(skeleton_->maps.events, options_.ring_bytes);
  if (!multi_problem_) {
    bpf_program__set_expected_attach_type(skeleton_->progs.on_instruction,
                                          static_cast<bpf_attach_type>(kUprobeMultiAttachType));
  }
}

CallProgram::~CallProgram() {
  if (processes_ != nullptr) ::munmap(processes_, kProcessTableSize);
  calls_bpf__destroy(skeleton_);
}

std::vector<Coverage> CallProgram::coverage() const {
  return {{"uprobe_multi", !multi_problem_, multi_problem_},
          {"uretprobes", !return_probe_problem_, return_probe_problem_}};
}

std::map<std::string, std::uint64_t> CallProgram::losses() const {
  const auto& lost = skeleton_->bss->losses;
  return {{"probe_hits", lost[GT_LOST_THREAD_STATE]},
          {"call_counts", lost[GT_LOST_STATS]},
          {"error_codes", lost[GT_LOST_ERROR_CODE]},
          {"nested_calls", lost[GT_LOST_FRAME]}};
}

std::optional<int> CallProgram::multi_program() const {
  if (multi_problem_) return std::nullopt;
  return bpf_program__fd(skeleton_->progs.on_instruction);
}

Result<int> CallProgram::perf_program() {
  const bpf_program* program = skeleton_->progs.on_instruction;
  if (multi_problem_) return bpf_program__fd(program);
  // A program is loaded for one way of attaching, so the other takes a copy.
  const std::lock_guard lock(mutex_);
  if (!perf_copy_) {
    perf_copy_.reset(bpf_prog_load(BPF_PROG_TYPE_KPROBE, bpf_program__name(program), "GPL",
                                   bpf_program__insns(program), bpf_program__insn_cnt(program),
                                   nullptr));
  }
  if (!perf_copy_) return ebpf::explain(errno, "cannot load the call probes for perf events");
  return perf_copy_.get();
}

std::optional<Slot> CallProgram::claim_slot() {
  const std::lock_guard lock(mutex_);
  // In rotation, so that a late event of a slot's last owner does not meet its next.
  for (int tried = 0; tried < GT_MAX_PROCESSES; ++tried) {
    last_slot_ = (last_slot_ + 1) % GT_MAX_PROCESSES;
    if (slots_[last_slot_]) continue;
    slots_.set(last_slot_);
    return last_slot_;
  }
  return std::nullopt;
}

void CallProgram::release_slot(Slot slot) {
  if (processes_[slot].threads > 0) {
    erase_slot<gt_stats_key, gt_stats>(skeleton_->maps.stats, slot);
    erase_slot<gt_error_key, std::uint64_t>(skeleton_->maps.errors, slot);
  }
  if (processes_[slot].log.launched + processes_[slot].log.looked_up > 0) {
    erase_slot<gt_process_key, gt_launch_site>(skeleton_->maps.launch_sites, slot);
    erase_slot<gt_process_key, gt_kernel>(skeleton_->maps.kernels, slot);
  }
  processes_[slot] = {};
  const std::lock_guard lock(mutex_);
  slots_.reset(slot);
}

std::optional<FunctionId> CallProgram::identify(const PlannedFunction& function, Api api,
                                                int copy) {
  const std::lock_guard lock(mutex_);
  if (const auto known = ids_.find({function.symbol, copy}); known != ids_.end()) {
    return known->second;
  }
  if (functions_.size() == GT_MAX_FUNCTIONS) return std::nullopt;
  functions_.push_back({function.symbol, function.row, api});
  return ids_[{function.symbol, copy}] = functions_.size() - 1;
}

const FunctionInfo& CallProgram::function(FunctionId id) const {
  const std::lock_guard lock(mutex_);
  return functions_.at(id);
}

void CallProgram::set_trap_cost(gt_trap trap, Nanos cost) {
  std::atomic_ref(skeleton_->bss->trap_cost_ns[trap]).store(cost);
}

double CallProgram::spending_rate() const {
  return options_.budget * kBudgetSpent;
}

Nanos CallProgram::most_credit() const {
  return std::llround(options_.budget * static_cast<double>(options_.burst));
}

std::map<Slot, ProcessCounters> CallProgram::read_counters(std::optional<Slot> only) const {
  std::map<Slot, ProcessCounters> all;
  for_each_entry<gt_stats_key, gt_stats>(skeleton_->maps.stats, [&](auto& key, auto& shard) {
    if (only.value_or(key.slot) == key.slot) add_shard(all[key.slot][key.function].stats, shard);
  });
  for_each_entry<gt_error_key, std::uint64_t>(skeleton_->maps.errors, [&](auto& key, auto count) {
    if (only.value_or(key.slot) == key.slot) all[key.slot][key.function].errors[key.code] = count;
  });
  return all;
}

std::optional<gt_launch_site> CallProgram::launch_site(Slot slot, std::uint64_t hash) const {
  return look_up<gt_launch_site>(skeleton_->maps.launch_sites, {slot, hash});
}

std::optional<gt_kernel> CallProgram::kernel(Slot slot, std::uint64_t handle) const {
  return look_up<gt_kernel>(skeleton_->maps.kernels, {slot, handle});
}

std::vector<gt_thread_calls> CallProgram::read_threads(std::span<const int> pids) const {
  const bpf_program* iterator = skeleton_->progs.list_open_calls;
  std::vector<gt_thread_calls> all;
  for (const int pid : pids) {
    if (const auto rows = ebpf::iterate<gt_thread_calls>(iterator, pid)) {
      all.insert(all.end(), rows->begin(), rows->end());
    }
    if (!ebpf::iterates_by_process(iterator)) break;
  }
  return all;
}

}  // namespace gputrace::probes
