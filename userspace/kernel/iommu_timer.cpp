#include "kernel/iommu_timer.h"

#include <sys/stat.h>

#include "base/text.h"
#include "gputrace/faults.h"
#include "iommu_calls.skel.h"
#include "kernel/fault_probes.h"

namespace gputrace::kernel {

Result<std::unique_ptr<IommuTimer>> IommuTimer::start() {
  if (!has_kprobes()) return fail("this kernel has no kprobes");
  struct stat pid_namespace{};
  if (::stat("/proc/self/ns/pid", &pid_namespace) != 0) {
    return fail_errno(errno, "cannot read /proc/self/ns/pid");
  }
  ebpf::prepare();
  std::unique_ptr<IommuTimer> timer(new IommuTimer);
  iommu_calls_bpf* skeleton = timer->skeleton_ = iommu_calls_bpf__open();
  if (skeleton == nullptr) return ebpf::explain(errno, "cannot open the IOMMU timers");
  skeleton->rodata->own_pid_namespace = static_cast<std::uint32_t>(pid_namespace.st_ino);
  if (const int status = iommu_calls_bpf__load(skeleton); status != 0) {
    return ebpf::explain(-status, "cannot load the IOMMU timers");
  }
  for (int number = 0; number < GT_IOMMU_FUNCTIONS; ++number) {
    const auto program = [&](std::string_view end) {
      return bpf_object__find_program_by_name(skeleton->obj,
                                              fmt::format("{}_{}", end, number).c_str());
    };
    auto leave = ebpf::attach(program("leave"));
    if (!leave) continue;
    auto enter = ebpf::attach(program("enter"));
    if (!enter) continue;
    timer->links_.push_back(std::move(*enter));
    timer->links_.push_back(std::move(*leave));
    timer->functions_[number] = base_name(bpf_program__section_name(program("enter")));
  }
  if (timer->functions_.empty()) return fail("this kernel has none of the IOMMU's map functions");
  return timer;
}

IommuTimer::~IommuTimer() {
  links_.clear();
  iommu_calls_bpf__destroy(skeleton_);
}

void IommuTimer::watch(std::span<const int> pids) {
  const int map = bpf_map__fd(skeleton_->maps.watched);
  std::set<int> wanted(pids.begin(), pids.end());
  for (const int pid : watched_) {
    if (!wanted.contains(pid)) bpf_map_delete_elem(map, &pid);
  }
  const std::uint8_t yes = 1;
  for (const int pid : wanted) {
    if (!watched_.contains(pid)) bpf_map_update_elem(map, &pid, &yes, BPF_ANY);
  }
  watched_ = std::move(wanted);
}

std::vector<CallStats> IommuTimer::read() const {
  std::vector<CallStats> calls;
  for (const auto& [number, function] : functions_) {
    const gt_iommu_stats stats = skeleton_->bss->stats[number];
    CallStats call{.function = function, .total_ns = static_cast<Nanos>(stats.total_ns)};
    for (int bucket = 0; bucket < GT_IOMMU_BUCKETS; ++bucket) {
      if (stats.buckets[bucket] == 0) continue;
      call.histogram.push_back({Nanos{1} << bucket, Nanos{2} << bucket, stats.buckets[bucket]});
      call.count += stats.buckets[bucket];
    }
    call.entered = call.count;
    if (call.count > 0) call.max_ns = static_cast<Nanos>(stats.max_ns);
    update_percentiles(call);
    calls.push_back(std::move(call));
  }
  return calls;
}

}  // namespace gputrace::kernel
