#pragma once

#include "kernel_types.h"

// gputrace's own pid namespace. An iterator runs in the task that reads it, so each object learns
// this from its iterator, which userspace reads once before it attaches anything else.
__u32 own_pid_level;
__u64 own_pid_namespace;

static __always_inline struct upid* upid_at(struct pid* pid, __u32 level) {
  return (void*)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

static __always_inline void learn_own_namespace(void) {
  if (own_pid_namespace) return;
  struct task_struct* reader = (void*)bpf_get_current_task();
  struct pid* pid = BPF_CORE_READ(reader, thread_pid);
  own_pid_level = BPF_CORE_READ(pid, level);
  struct upid* upid = upid_at(pid, own_pid_level);
  own_pid_namespace = (__u64)BPF_CORE_READ(upid, ns);
}

// As gputrace sees it; 0 for a task outside its namespace.
static __always_inline int visible_tid(struct task_struct* task) {
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  if (BPF_CORE_READ(pid, level) < own_pid_level) return 0;
  struct upid* upid = upid_at(pid, own_pid_level);
  return (__u64)BPF_CORE_READ(upid, ns) == own_pid_namespace ? BPF_CORE_READ(upid, nr) : 0;
}

static __always_inline int visible_pid(struct task_struct* task) {
  return visible_tid(BPF_CORE_READ(task, group_leader));
}

// As the task itself sees it.
static __always_inline int inner_tid(struct task_struct* task) {
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  struct upid* upid = upid_at(pid, BPF_CORE_READ(pid, level));
  return BPF_CORE_READ(upid, nr);
}

#define READ_RENAMED(task, name, old_name) \
  (bpf_core_field_exists((task)->name)     \
       ? BPF_CORE_READ(task, name)         \
       : BPF_CORE_READ((struct task_struct___renamed*)(task), old_name))

// From Linux 5.15. The verifier does not follow a branch that this rules out.
static __always_inline int can_read_registers(void) {
  return bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs);
}

// `state` must be zeroed, and stays so on a kernel that gives no registers.
static __always_inline void read_user_state(struct task_struct* task, struct gt_user_state* state) {
  if (!can_read_registers()) return;
  bpf_probe_read_kernel(&state->registers, sizeof(state->registers), (void*)bpf_task_pt_regs(task));
  if (!bpf_core_field_exists(task->utask)) return;
  struct return_instance* instance = BPF_CORE_READ(task, utask, return_instances);
#pragma unroll
  for (int i = 0; i < GT_MAX_REPLACED_RETURNS; i++) {
    if (!instance) break;
    state->replaced[i].slot = BPF_CORE_READ(instance, stack);
    state->replaced[i].address = BPF_CORE_READ(instance, orig_ret_vaddr);
    instance = BPF_CORE_READ(instance, next);
  }
}

// Keeps the compiler from proving a bound that the verifier then cannot see.
static __always_inline __u64 opaque(__u64 value) {
  asm volatile("" : "+r"(value));
  return value;
}
