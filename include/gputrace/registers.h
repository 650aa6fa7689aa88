#pragma once

#include <linux/types.h>

// x86-64's struct pt_regs, whose layout is part of the kernel's ABI.
struct gt_registers {
  __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
  __u64 syscall;  // all ones when the kernel was entered by an interrupt
  __u64 ip, cs, flags, sp, ss;
};

// A return probe, ours or another tool's, has replaced the return address in this stack slot.
struct gt_replaced_return {
  __u64 slot;
  __u64 address;
};

#define GT_MAX_REPLACED_RETURNS 4

// What unwinding a thread starts from.
struct gt_user_state {
  struct gt_registers registers;
  struct gt_replaced_return replaced[GT_MAX_REPLACED_RETURNS];
};
