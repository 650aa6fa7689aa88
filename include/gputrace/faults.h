#pragma once

#include <linux/types.h>

// The fault hooks only count, in a map of fixed size, so a storm costs no memory.

enum gt_fault_hook {
  GT_HOOK_VTD,
  GT_HOOK_AMD_VI,
  GT_HOOK_AER,
  GT_HOOK_RECOVERY,
  GT_HOOK_DPC,
  GT_HOOK_LINK_DOWN,
  GT_HOOK_CARD_GONE,
  GT_HOOK_XID,
  GT_HOOK_SXID,
  GT_HOOK_OOM,
};

#define GT_MAX_FAULT_KEYS 512

struct gt_fault_key {
  __u32 hook;
  __u32 code;       // an AER severity, a channel state, an Xid or a pid
  char device[16];  // empty where the hook names none
};

struct gt_fault_count {
  __u64 count;
  __u64 first_ns;  // of the hits that followed each other within a second
  __u64 last_ns;
  __u64 detail;  // of the first of those: an address or an AER status
  __u64 flags;
};

// Timed IOMMU calls: a bucket for each power of two of nanoseconds.
#define GT_IOMMU_FUNCTIONS 8
#define GT_IOMMU_BUCKETS 40

struct gt_iommu_stats {
  __u64 total_ns;
  __u64 max_ns;
  __u64 buckets[GT_IOMMU_BUCKETS];
};
