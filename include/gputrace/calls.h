#pragma once

#include "gputrace/launches.h"

#define GT_MAX_PROCESSES 256
#define GT_MAX_FUNCTIONS 1024
#define GT_MAX_COPIES 4
#define GT_ARGUMENTS 9
#define GT_NO_ARGUMENT 0xff
#define GT_COUNTER_WORDS 5

// What a hit costs depends on how the kernel runs the displaced instruction.
enum gt_trap { GT_TRAP_EMULATED, GT_TRAP_STEPPED, GT_TRAP_RETURN_PROBE, GT_TRAP_KINDS = 4 };

// Each link belongs to one process, so the attach cookie tells a hit all that it needs.
union gt_cookie {
  __u64 value;
  struct {
    __u16 slot;
    __u16 function;
    __u16 link;
    __u8 trap;
    __u8 is_return;
  } parts;
};

// The link of the probes on cuEventQuery and cuStreamQuery, whose `function` is a gt_query_kind. A
// hit there is no call: it counts nowhere, and is no sign of progress.
#define GT_QUERY_LINK 0xffff
enum gt_query_kind { GT_EVENT_QUERY, GT_STREAM_QUERY };

enum gt_gate_flags {
  GT_RETURNS = 1,  // its returns are probed
  GT_REPORT_ENTRY = 2,
  GT_REPORT_RETURN = 4,
  GT_STACK_ARGUMENTS = 8,
  GT_TAIL_CALLS = 16,  // it may jump to another traced function
  GT_IS_NCCL = 32,
  GT_REPORT_FIRST_ENTRY = 64,  // its returns are probed once it is seen to be used
};

// How one function of one process is traced. Links attach and detach probe by probe, and overlap
// while one replaces another, so userspace opens a gate only once all of its probes are in place.
struct gt_gate {
  __u32 epoch;  // changes whenever an entry may have been missed
  __u16 link;   // the one whose entry hits count; 0 for none
  __u8 flags;
  __u8 size_argument;
  __u8 datatype_argument;
  __u8 communicator_argument;
  __u8 output_argument;
  __u8 copy;  // of its library, in this process
  __u8 work;  // a gt_work
};

// A LaunchCounter; no words for none.
struct gt_launch_counter {
  __u32 words;
  __u32 offset;
  __s32 pointer_offset;  // negative for none
};

struct gt_process {
  struct gt_launch_counter counters[GT_MAX_COPIES];  // by copy of NCCL
  __u32 threads;
  __u64 lost_events;
  __u64 window_due_ns;   // set by the thread that most overspent the budget
  __u64 queries_due_ns;  // the same, by a query
  // What the GT_EVENT_OVER_BUDGET events were about. Userspace clears them.
  __u32 calls_overspent;
  __u32 queries_overspent;
  __u32 is_sampled;  // set by userspace, while some function is probed only in windows
  struct gt_gate gates[GT_MAX_FUNCTIONS];
  struct gt_launch_log log;
};

// Latencies: one bucket below 2^7 ns, then eight for each power of two up to 2^44 ns, five hours.
#define GT_LOWEST_OCTAVE 7
#define GT_OCTAVES 37
#define GT_BUCKETS (1 + 8 * GT_OCTAVES)

// Threads count in shards of their own, so that they do not contend for a cache line.
#define GT_SHARDS 16

struct gt_stats_key {
  __u16 slot;
  __u16 function;
  __u32 shard;
};

struct gt_stats {
  __u64 entered;
  __u64 returned;
  __u64 bytes;
  __u64 total_ns;
  __u64 max_ns;
  __u64 last_entry_ns;
  __u64 entries_charged_ns;  // what its probes have cost the job
  __u64 returns_charged_ns;
  __u64 buckets[GT_BUCKETS];
};

struct gt_error_key {
  __u16 slot;
  __u16 function;
  __s32 code;
};

struct gt_frame {
  __u64 sp;              // at entry: where the return address lies
  __u64 return_address;  // only with GT_TAIL_CALLS
  __u64 entered_ns;
  __u32 epoch;
  __u16 function;
  __u8 flags;  // its gate's, at entry
  __u8 unused;
  __u64 arguments[GT_ARGUMENTS];
};

// An event or a stream that a thread has asked about, and that has not been ready so far.
struct gt_pending {
  __u64 handle;
  __u64 last_ns;      // of the latest answer; 0 for none
  __u64 previous_ns;  // of the one before
  __u64 kind;
};

#define GT_FRAMES 8
#define GT_ENTRY_TIMES 64

struct gt_thread_calls {
  __s32 tid;
  __u16 slot;
  __u16 shard;
  // A ring of the open calls. An exception or a closed window leaves stale ones behind.
  __u32 top;
  __u32 depth;
  __s64 credit_ns;
  __s64 alarm_below_ns;
  __u64 charged_ns;
  __u64 cold_return_ns;  // what the next return costs beyond its trap
  __u64 last_hit_ns;     // 0 if it has made only queries
  // The query that it is in.
  __u64 query_sp;
  __u64 query_handle;
  __u64 query_kind;
  struct gt_pending pending;
  // The last return whose entry we had not seen.
  __u64 stray_return_ns;
  __u64 stray_return_sp;
  struct gt_frame frames[GT_FRAMES];
  __u64 last_entry_ns[GT_ENTRY_TIMES];  // by function, modulo the size
  // Room to work in.
  struct gt_launch_site site;
  __u8 python_frame[GT_PYTHON_FRAME_BYTES];
};

enum gt_event_kind { GT_EVENT_ENTRY, GT_EVENT_RETURN, GT_EVENT_FIRST_ENTRY, GT_EVENT_OVER_BUDGET };

struct gt_call_event {
  __u16 kind;
  __u16 slot;
  __s32 tid;
  __s32 result;
  __u32 has_value;
  __u64 value;  // at entry, collectives launched so far; at return, the communicator created
  __u64 returned_ns;
  __u64 lost_before;  // the process's lost events so far
  struct gt_frame frame;
};

enum gt_loss { GT_LOST_THREAD_STATE, GT_LOST_STATS, GT_LOST_ERROR_CODE, GT_LOST_FRAME, GT_LOSSES };
