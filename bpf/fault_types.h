#pragma once

// The kernel's types for the fault hooks, with only the fields that they read.

// clang-format off
#include <linux/bpf.h>
#include <linux/types.h>
#include <asm/ptrace.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
// clang-format on

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kobject {
  const char* name;
};

struct device {
  struct kobject kobj;
};

struct pci_dev {
  struct device dev;
};

struct pcie_device {
  struct pci_dev* port;
};

// pciehp's. Other hot-plug drivers use the name too, but have neither field.
struct controller {
  struct pcie_device* pcie;
  __u8 state;
};

struct ns_common {
  unsigned int inum;
};

struct pid_namespace {
  struct ns_common ns;
};

struct upid {
  int nr;
  struct pid_namespace* ns;
};

struct pid {
  unsigned int level;
  struct upid numbers[1];
};

struct task_struct {
  int pid;
  struct task_struct* group_leader;
  struct pid* thread_pid;
};

#pragma clang attribute pop
