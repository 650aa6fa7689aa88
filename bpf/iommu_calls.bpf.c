// Times the IOMMU's map and unmap paths for chosen processes.

#include "fault_types.h"
#include "gputrace/faults.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

const volatile __u32 own_pid_namespace;  // its inode

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 4096);
  __type(key, int);
  __type(value, __u8);
} watched SEC(".maps");

// By thread and function. A return can be missed, so old entries must give way.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, __u64);
  __type(value, __u64);
} entered SEC(".maps");

struct gt_iommu_stats stats[GT_IOMMU_FUNCTIONS];

static __always_inline int is_watched(void) {
  const struct task_struct* task = (void*)bpf_get_current_task();
  const struct pid* pid = BPF_CORE_READ(task, group_leader, thread_pid);
  const unsigned int deepest = BPF_CORE_READ(pid, level);
  const void* numbers = (void*)pid + bpf_core_field_offset(pid->numbers);
  const __u32 size = bpf_core_type_size(struct upid);
  int number = 0;
  // Unrolled, and with no way out: otherwise Linux 6.1's verifier does not see that it ends.
#pragma unroll
  for (unsigned int level = 0; level < 8; level++) {
    const struct upid* upid = numbers + level * size;
    if (level <= deepest && BPF_CORE_READ(upid, ns, ns.inum) == own_pid_namespace) {
      number = BPF_CORE_READ(upid, nr);
    }
  }
  return bpf_map_lookup_elem(&watched, &number) != 0;
}

static __always_inline int enter(__u32 function) {
  if (!is_watched()) return 0;
  const __u64 key = bpf_get_current_pid_tgid() << 32 | function;
  const __u64 now = bpf_ktime_get_ns();
  bpf_map_update_elem(&entered, &key, &now, BPF_ANY);
  return 0;
}

static __always_inline int leave(__u32 function) {
  const __u64 key = bpf_get_current_pid_tgid() << 32 | function;
  const __u64* began = bpf_map_lookup_elem(&entered, &key);
  if (!began) return 0;
  const __u64 duration = bpf_ktime_get_ns() - *began;
  bpf_map_delete_elem(&entered, &key);

  struct gt_iommu_stats* own = &stats[function];
  __sync_fetch_and_add(&own->total_ns, duration);
  if (duration > own->max_ns) own->max_ns = duration;
  for (int bucket = 0; bucket < GT_IOMMU_BUCKETS; bucket++) {
    if (duration >> bucket > 1) continue;
    __sync_fetch_and_add(&own->buckets[bucket], 1);
    break;
  }
  return 0;
}

// Userspace finds the programs by number, and the function's name in their section.
#define TIME(number, function)                                            \
  SEC("kprobe/" #function)                                                \
  int enter_##number(struct pt_regs* registers __attribute__((unused))) { \
    return enter(number);                                                 \
  }                                                                       \
  SEC("kretprobe/" #function)                                             \
  int leave_##number(struct pt_regs* registers __attribute__((unused))) { \
    return leave(number);                                                 \
  }

TIME(0, iommu_dma_map_page)
TIME(1, iommu_dma_unmap_page)
TIME(2, iommu_dma_map_sg)
TIME(3, iommu_dma_unmap_sg)
// Linux 6.18 replaced the first two with these.
TIME(4, iommu_dma_map_phys)
TIME(5, iommu_dma_unmap_phys)
TIME(6, iommu_map)
TIME(7, iommu_unmap)
