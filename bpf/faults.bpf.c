// Counts hardware faults and OOM kills. Userspace attaches each program by itself, where it can.

#include "gputrace/faults.h"

#include "fault_types.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define SECOND 1000000000ULL

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, GT_MAX_FAULT_KEYS);
  __type(key, struct gt_fault_key);
  __type(value, struct gt_fault_count);
} faults SEC(".maps");

__u64 hits;  // userspace reads the map only when this has moved
__u64 dropped;

static __always_inline int count(__u32 hook, const char* device, __u32 code, __u64 detail,
                                 __u64 flags) {
  struct gt_fault_key key = {.hook = hook, .code = code};
  if (device) bpf_probe_read_kernel_str(key.device, sizeof(key.device), device);
  const __u64 now = bpf_ktime_get_ns();
  const struct gt_fault_count first = {1, now, now, detail, flags};

  struct gt_fault_count* known = bpf_map_lookup_elem(&faults, &key);
  if (!known) {
    if (bpf_map_update_elem(&faults, &key, &first, BPF_NOEXIST)) __sync_fetch_and_add(&dropped, 1);
  } else {
    // One Xid is reported once for each of its lines in the log.
    const int is_xid = hook == GT_HOOK_XID || hook == GT_HOOK_SXID;
    if (is_xid && now < known->last_ns + SECOND) return 0;
    if (now > known->last_ns + SECOND) {
      known->first_ns = now;
      known->detail = detail;
      known->flags = flags;
    }
    known->last_ns = now;
    __sync_fetch_and_add(&known->count, 1);
  }
  __sync_fetch_and_add(&hits, 1);
  return 0;
}

static __always_inline const char* pci_name(__u64 pointer) {
  const struct pci_dev* device = (void*)pointer;
  return BPF_CORE_READ(device, dev.kobj.name);
}

// The interrupt handler. The function that knows the device is inlined, and is skipped when the log
// is rate-limited.
SEC("kprobe/dmar_fault")
int vtd_interrupt(struct pt_regs* registers __attribute__((unused))) {
  return count(GT_HOOK_VTD, 0, 0, 0, 0);
}

SEC("raw_tp/io_page_fault")
int amd_page_fault(struct bpf_raw_tracepoint_args* context) {
  const struct device* device = (void*)context->args[0];
  return count(GT_HOOK_AMD_VI, BPF_CORE_READ(device, kobj.name), 0, context->args[1],
               context->args[2]);
}

SEC("raw_tp/aer_event")
int aer_event(struct bpf_raw_tracepoint_args* context) {
  return count(GT_HOOK_AER, (void*)context->args[0], (__u8)context->args[2],
               (__u32)context->args[1], 0);
}

SEC("kprobe/pcie_do_recovery")
int pcie_recovery(struct pt_regs* registers) {
  return count(GT_HOOK_RECOVERY, pci_name(PT_REGS_PARM1(registers)), PT_REGS_PARM2(registers), 0,
               0);
}

SEC("kprobe/dpc_process_error")
int pcie_containment(struct pt_regs* registers) {
  return count(GT_HOOK_DPC, pci_name(PT_REGS_PARM1(registers)), 0, 0, 0);
}

SEC("kprobe/pciehp_handle_presence_or_link_change")
int pcie_link_change(struct pt_regs* registers) {
  enum { BLINKING_OFF = 2, ON = 5, LINK_CHANGED = 0x100 };
  const struct controller* slot = (void*)PT_REGS_PARM1(registers);
  if (!bpf_core_field_exists(slot->pcie)) return 0;
  // In any other state the slot was empty, and the link has come up.
  const __u8 state = BPF_CORE_READ(slot, state);
  if (state != ON && state != BLINKING_OFF) return 0;
  const char* port = pci_name((__u64)BPF_CORE_READ(slot, pcie, port));
  const int link_changed = PT_REGS_PARM2(registers) & LINK_CHANGED;
  return count(link_changed ? GT_HOOK_LINK_DOWN : GT_HOOK_CARD_GONE, port, 0, 0, 0);
}

SEC("kprobe/nv_report_error")
int xid_function(struct pt_regs* registers) {
  return count(GT_HOOK_XID, pci_name(PT_REGS_PARM1(registers)), PT_REGS_PARM2(registers), 0, 0);
}

SEC("raw_tp/nvidia_dev_xid")
int xid_tracepoint(struct bpf_raw_tracepoint_args* context) {
  return count(GT_HOOK_XID, pci_name(context->args[0]), context->args[1], 0, 0);
}

SEC("kprobe/nvswitch_os_report_error")
int sxid_function(struct pt_regs* registers) {
  return count(GT_HOOK_SXID, pci_name(PT_REGS_PARM1(registers)), PT_REGS_PARM2(registers), 0, 0);
}

SEC("raw_tp/nvswitch_dev_sxid")
int sxid_tracepoint(struct bpf_raw_tracepoint_args* context) {
  return count(GT_HOOK_SXID, pci_name(context->args[0]), context->args[1], 0, 0);
}

// The argument was a pid and is now the task. Stable kernels took that change, so tell by value.
SEC("raw_tp/mark_victim")
int oom_victim(struct bpf_raw_tracepoint_args* context) {
  const __u64 victim = context->args[0];
  const struct task_struct* task = (void*)victim;
  return count(GT_HOOK_OOM, 0, victim >> 32 ? BPF_CORE_READ(task, pid) : victim, 0, 0);
}
