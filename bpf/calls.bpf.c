// Times the calls of traced functions, and keeps each thread's open ones.

#include "gputrace/calls.h"
#include "gputrace/statuses.h"
#include "launch_log.h"
#include "task_helpers.h"

char LICENSE[] SEC("license") = "GPL";

// A thread earns one nanosecond of credit in every `credit_divisor`, up to `most_credit_ns`.
const volatile __u64 credit_divisor;  // 0 for no budget
const volatile __s64 most_credit_ns;
const volatile __s64 window_credit_ns;  // the same, in a process that is sampled
const volatile __u64 slow_call_ns;
const volatile __u64 wake_above_bytes;
const volatile __u8 datatype_sizes[16];

__u64 trap_cost_ns[GT_TRAP_KINDS];
__u64 losses[GT_LOSSES];
static const struct gt_stats no_stats;

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(map_flags, BPF_F_MMAPABLE);
  __uint(max_entries, GT_MAX_PROCESSES);
  __type(key, __u32);
  __type(value, struct gt_process);
} processes SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct gt_thread_calls);
} threads SEC(".maps");

// Preallocated: before Linux 6.1, any other hash in a tracing program raises a kernel warning.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 4096);
  __type(key, struct gt_stats_key);
  __type(value, struct gt_stats);
} stats SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, struct gt_error_key);
  __type(value, __u64);
} errors SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
} events SEC(".maps");

struct hit {
  union gt_cookie cookie;
  struct gt_process* process;
  struct gt_thread_calls* thread;
  __u64 now;
  __u64 cost_ns;
};

static __always_inline int is_query(const struct hit* hit) {
  return hit->cookie.parts.link == GT_QUERY_LINK;
}

static __always_inline void lose(enum gt_loss loss) {
  __sync_fetch_and_add(&losses[loss], 1);
}

static __always_inline struct gt_gate* gate_of(const struct hit* hit, __u16 function) {
  return &hit->process->gates[opaque(function) % GT_MAX_FUNCTIONS];
}

static __always_inline struct gt_frame* top_frame(struct gt_thread_calls* thread) {
  return &thread->frames[opaque(thread->top) % GT_FRAMES];
}

static __always_inline void pop_frame(struct gt_thread_calls* thread) {
  thread->top--;
  thread->depth--;
}

static __always_inline __u64 argument(const struct gt_frame* frame, __u8 index) {
  const __u64 at = opaque(index);
  return at < GT_ARGUMENTS ? frame->arguments[at] : 0;
}

static __always_inline struct gt_call_event* begin_event(const struct hit* hit, __u16 kind) {
  struct gt_call_event* event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
  if (!event) {
    __sync_fetch_and_add(&hit->process->lost_events, 1);
    return 0;
  }
  event->kind = kind;
  event->slot = hit->cookie.parts.slot;
  event->tid = hit->thread->tid;
  event->has_value = 0;
  event->lost_before = hit->process->lost_events;
  return event;
}

// A wake-up costs the job more than the probe does, so userspace mostly comes by itself.
static __always_inline void submit_quietly(struct gt_call_event* event) {
  const __u64 waiting = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA);
  const int filling =
      waiting >= wake_above_bytes && waiting % wake_above_bytes < 4 * sizeof(*event);
  bpf_ringbuf_submit(event, filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// A trap costs a real job twice what it costs a tight loop, since each evicts the other's cache
// lines. The longer the job has run since it called this function, the more of the probe's own path
// is cold too, at the entry and again at the return.
static __always_inline __u64 cost_of(const struct hit* hit) {
  const __u64 coldest_ns = 12000;
  struct gt_thread_calls* thread = hit->thread;
  __u64 cold_ns = thread->cold_return_ns;
  if (!hit->cookie.parts.is_return) {
    const __u64 entered_ns =
        thread->last_entry_ns[opaque(hit->cookie.parts.function) % GT_ENTRY_TIMES];
    cold_ns = (hit->now - (is_query(hit) ? thread->charged_ns : entered_ns)) / 16;
    if (cold_ns > coldest_ns) cold_ns = coldest_ns;
  }
  thread->cold_return_ns = hit->cookie.parts.is_return ? 0 : cold_ns;
  return 2 * trap_cost_ns[opaque(hit->cookie.parts.trap) % GT_TRAP_KINDS] + cold_ns;
}

// A probe that returns early still pays for the trap, so all that we can do about an overspent
// budget is to tell userspace, which detaches.
static __always_inline void charge(struct hit* hit) {
  struct gt_thread_calls* thread = hit->thread;
  const __u64 elapsed = hit->now - thread->charged_ns;
  hit->cost_ns = cost_of(hit);
  thread->charged_ns = hit->now;
  if (!credit_divisor) return;
  // Opening and closing windows costs too, and no thread is charged for that.
  const int is_sampled = hit->process->is_sampled != 0;
  const __s64 most = is_sampled ? window_credit_ns : most_credit_ns;
  __s64 credit = thread->credit_ns + (__s64)(elapsed / credit_divisor >> is_sampled);
  if (credit >= most) {
    credit = most;
    thread->alarm_below_ns = 0;
  }
  credit -= (__s64)hit->cost_ns;
  thread->credit_ns = credit;
  if (credit >= thread->alarm_below_ns) return;
  const __u64 due = hit->now + (window_credit_ns - credit) * credit_divisor;
  if (is_query(hit)) {
    if (due > hit->process->queries_due_ns) hit->process->queries_due_ns = due;
    hit->process->queries_overspent = 1;
  } else {
    if (due > hit->process->window_due_ns) hit->process->window_due_ns = due;
    hit->process->calls_overspent = 1;
  }
  thread->alarm_below_ns = credit - (__s64)((__u64)window_credit_ns / 4);
  struct gt_call_event* event = begin_event(hit, GT_EVENT_OVER_BUDGET);
  if (event) bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}

static __always_inline int begin_hit(void* context, struct hit* hit) {
  hit->now = bpf_ktime_get_ns();
  hit->cookie.value = bpf_get_attach_cookie(context);
  const __u32 slot = hit->cookie.parts.slot;
  hit->process = bpf_map_lookup_elem(&processes, &slot);
  if (!hit->process) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const int unfiltered = hit->cookie.parts.trap == GT_TRAP_RETURN_PROBE;
  hit->thread =
      bpf_task_storage_get(&threads, task, 0, unfiltered ? 0 : BPF_LOCAL_STORAGE_GET_F_CREATE);
  // On Linux 6.1, a perf return probe ignores its pid: it fires in every process that has a probe
  // on that function. A thread of this slot has been through one of its other probes.
  if (unfiltered && (!hit->thread || hit->thread->slot != slot)) return 0;
  if (!hit->thread) {
    lose(GT_LOST_THREAD_STATE);
    __sync_fetch_and_add(&hit->process->lost_events, 1);
    return 0;
  }
  if (!hit->thread->tid || hit->thread->slot != slot) {
    hit->thread->tid = visible_tid(task);
    hit->thread->slot = slot;
    hit->thread->shard = __sync_fetch_and_add(&hit->process->threads, 1) % GT_SHARDS;
    hit->thread->depth = 0;
  }
  charge(hit);
  return 1;
}

static __always_inline struct gt_stats* stats_of(const struct hit* hit, __u16 function) {
  const struct gt_stats_key key = {hit->cookie.parts.slot, function, hit->thread->shard};
  struct gt_stats* found = bpf_map_lookup_elem(&stats, &key);
  if (found) return found;
  bpf_map_update_elem(&stats, &key, &no_stats, BPF_NOEXIST);
  found = bpf_map_lookup_elem(&stats, &key);
  if (!found) lose(GT_LOST_STATS);
  return found;
}

static __always_inline int read_launch_counter(const struct gt_launch_counter* counter,
                                               __u64 communicator, __u64* sum) {
  __u64 words[GT_COUNTER_WORDS] = {};
  const __u64 count = counter->words;
  if (!communicator || count == 0 || count > GT_COUNTER_WORDS) return 0;
  __u64 base = communicator;
  if (counter->pointer_offset >= 0 &&
      bpf_probe_read_user(&base, 8, (void*)(communicator + counter->pointer_offset))) {
    return 0;
  }
  if (bpf_probe_read_user(words, sizeof(words), (void*)(base + counter->offset))) return 0;
  *sum = 0;
  for (__u64 i = 0; i < GT_COUNTER_WORDS; i++) *sum += i < count ? words[i] : 0;
  return 1;
}

// Drops the frames that cannot enclose a call which begins at `sp`.
static __always_inline void drop_dead_frames(struct gt_thread_calls* thread, __u64 sp,
                                             __u16 function) {
  for (int i = 0; i < GT_FRAMES && thread->depth; i++) {
    const struct gt_frame* frame = top_frame(thread);
    const int jumped_here =
        frame->sp == sp && (frame->flags & GT_TAIL_CALLS) && frame->function != function;
    if ((frame->flags & GT_RETURNS) && (frame->sp > sp || jumped_here)) return;
    pop_frame(thread);
  }
}

static __always_inline struct launcher launcher_of(const struct hit* hit) {
  struct gt_thread_calls* thread = hit->thread;
  return (struct launcher){hit->cookie.parts.slot, thread->tid,   hit->now,
                           &hit->process->log,     &thread->site, thread->python_frame};
}

static __always_inline void on_entry(const struct hit* hit, const struct gt_registers* registers) {
  const __u16 function = hit->cookie.parts.function;
  const struct gt_gate* gate = gate_of(hit, function);
  if (gate->link != hit->cookie.parts.link) return;
  struct gt_thread_calls* thread = hit->thread;
  thread->last_entry_ns[opaque(function) % GT_ENTRY_TIMES] = hit->now;
  drop_dead_frames(thread, registers->sp, function);
  if (thread->depth >= GT_FRAMES) {
    lose(GT_LOST_FRAME);
  } else {
    thread->depth++;
  }
  thread->top++;
  struct gt_frame* frame = top_frame(thread);
  frame->sp = registers->sp;
  frame->entered_ns = hit->now;
  frame->epoch = gate->epoch;
  frame->function = function;
  frame->flags = gate->flags;
  frame->return_address = frame->flags & GT_TAIL_CALLS ? gt_return_address(registers) : 0;
  gt_copy_arguments(registers, frame->arguments);
  if (frame->flags & GT_STACK_ARGUMENTS) gt_copy_memory_arguments(registers, frame->arguments);
  struct gt_stats* counters = stats_of(hit, function);
  if (counters) {
    if (!counters->entered && (frame->flags & GT_REPORT_FIRST_ENTRY)) {
      struct gt_call_event* first = begin_event(hit, GT_EVENT_FIRST_ENTRY);
      if (first) {
        first->frame.function = function;
        bpf_ringbuf_submit(first, BPF_RB_FORCE_WAKEUP);
      }
    }
    __sync_fetch_and_add(&counters->entered, 1);
    counters->last_entry_ns = hit->now;
    counters->entries_charged_ns += hit->cost_ns;
  }
  struct gt_call_event* event =
      frame->flags & GT_REPORT_ENTRY ? begin_event(hit, GT_EVENT_ENTRY) : 0;
  if (event) {
    event->frame = *frame;
    event->has_value =
        read_launch_counter(&hit->process->counters[opaque(gate->copy) % GT_MAX_COPIES],
                            argument(frame, gate->communicator_argument), &event->value);
    submit_quietly(event);
  }
  if (gate->work == GT_NO_WORK || gate->work == GT_LOOKUP) return;
  const struct launcher launcher = launcher_of(hit);
  note_launch(&launcher, gate->work, frame->arguments, registers);
  const __u64 noting_ns = 800;  // with a deep Python stack
  thread->credit_ns -= (__s64)noting_ns;
  if (counters) counters->entries_charged_ns += noting_ns;
}

// Without branches, each of which would double the verifier's work.
static __always_inline __u64 bucket_of(__u64 duration) {
  if (duration < (1 << GT_LOWEST_OCTAVE)) return 0;
  __u64 octave = 0;
#pragma unroll
  for (int step = 5; step >= 0; step--) {
    const __u64 above = opaque(-(duration >> octave >> (1 << step))) >> 63;
    octave += above << step;
  }
  return 1 + 8 * (octave - GT_LOWEST_OCTAVE) + ((duration >> (octave - 3)) & 7);
}

// Returns whether this is the first such error.
static __always_inline int count_error(const struct hit* hit, __u16 function, int code) {
  const struct gt_error_key key = {hit->cookie.parts.slot, function, code};
  const __u64 one = 1;
  if (!bpf_map_update_elem(&errors, &key, &one, BPF_NOEXIST)) return 1;
  __u64* count = bpf_map_lookup_elem(&errors, &key);
  if (count) {
    __sync_fetch_and_add(count, 1);
  } else {
    lose(GT_LOST_ERROR_CODE);
  }
  return 0;
}

static __always_inline void finish_call(const struct hit* hit, const struct gt_frame* frame,
                                        int result) {
  const struct gt_gate* gate = gate_of(hit, frame->function);
  if (!(frame->flags & GT_RETURNS) || frame->epoch != gate->epoch) return;
  const __u64 duration = hit->now - frame->entered_ns;
  const int pending =
      result == (frame->flags & GT_IS_NCCL ? GT_NCCL_IN_PROGRESS : GT_CUDA_NOT_READY);
  const int failed = result > 0 && result <= GT_LAST_STATUS && !pending;
  struct gt_stats* counters = stats_of(hit, frame->function);
  if (counters) {
    const __u64 bucket = opaque(bucket_of(duration));
    __sync_fetch_and_add(&counters->returned, 1);
    __sync_fetch_and_add(&counters->total_ns, duration);
    if (bucket < GT_BUCKETS) {
      __sync_fetch_and_add(&counters->buckets[bucket], 1);
    } else {
      __sync_fetch_and_add(&counters->buckets[GT_BUCKETS - 1], 1);
    }
    counters->returns_charged_ns += hit->cost_ns;
    if (duration > counters->max_ns) counters->max_ns = duration;
    if (gate->size_argument != GT_NO_ARGUMENT && !failed) {
      __u64 bytes = argument(frame, gate->size_argument);
      if (gate->datatype_argument != GT_NO_ARGUMENT) {
        bytes *= datatype_sizes[opaque(argument(frame, gate->datatype_argument)) % 16];
      }
      __sync_fetch_and_add(&counters->bytes, bytes);
    }
  }
  if (gate->work == GT_LOOKUP && result == 0) {
    const struct launcher launcher = launcher_of(hit);
    note_lookup(&launcher, frame->arguments);
  }
  int report = (frame->flags & GT_REPORT_RETURN) || duration >= slow_call_ns;
  if (failed) report |= count_error(hit, frame->function, result) || (frame->flags & GT_IS_NCCL);
  if (!report) return;
  struct gt_call_event* event = begin_event(hit, GT_EVENT_RETURN);
  if (!event) return;
  event->frame = *frame;
  event->result = result;
  event->returned_ns = hit->now;
  const __u64 output = argument(frame, gate->output_argument);
  if (output) event->has_value = !bpf_probe_read_user(&event->value, 8, (void*)output);
  submit_quietly(event);
}

// A return belongs to the call that began with the same stack pointer, so a `ret` that several
// functions share needs no function of its own.
static __always_inline int finish_top(const struct hit* hit, const struct gt_registers* registers,
                                      __u64 sp) {
  const struct gt_frame* frame = top_frame(hit->thread);
  if (!hit->thread->depth || frame->sp != sp) return 0;
  // After a tail call, the `ret` is another function's too. If an exception or a closed window
  // left this frame behind, a later call of that function must not be taken for its end.
  const int is_stale = frame->return_address && hit->cookie.parts.trap != GT_TRAP_RETURN_PROBE &&
                       frame->return_address != gt_return_address(registers);
  if (!is_stale) finish_call(hit, frame, gt_result(registers));
  pop_frame(hit->thread);
  return 1;
}

static __always_inline void on_return(const struct hit* hit, const struct gt_registers* registers) {
  // A return probe fires after `ret` has popped the address, a probe on `ret` before.
  const __u64 popped = hit->cookie.parts.trap == GT_TRAP_RETURN_PROBE ? GT_RETURN_ADDRESS_BYTES : 0;
  const __u64 sp = registers->sp - popped;
  struct gt_thread_calls* thread = hit->thread;
  for (int i = 0; i < GT_FRAMES && thread->depth && top_frame(thread)->sp < sp; i++) {
    pop_frame(thread);
  }
  if (finish_top(hit, registers, sp)) {
    finish_top(hit, registers, sp);  // the function that jumped to this one
  } else {
    thread->stray_return_ns = hit->now;
    thread->stray_return_sp = sp;
  }
}

// A thread may ask about several things in turn. We follow one, until it is ready or the thread has
// not asked about it for this long.
#define FORGET_PENDING_NS 1000000000ULL

static __always_inline void on_query(const struct hit* hit, const struct gt_registers* registers) {
  struct gt_thread_calls* thread = hit->thread;
  if (!hit->cookie.parts.is_return) {
    thread->query_sp = registers->sp;
    thread->query_handle = gt_first_argument(registers);
    thread->query_kind = hit->cookie.parts.function;
    return;
  }
  if (thread->query_sp != registers->sp) return;
  thread->query_sp = 0;
  struct gt_pending* pending = &thread->pending;
  const int is_same =
      pending->handle == thread->query_handle && pending->kind == thread->query_kind;
  if (gt_result(registers) != GT_CUDA_NOT_READY) {
    if (is_same) pending->last_ns = pending->previous_ns = 0;
  } else if (is_same || hit->now - pending->last_ns > FORGET_PENDING_NS) {
    pending->previous_ns = is_same ? pending->last_ns : 0;
    pending->last_ns = hit->now;
    pending->handle = thread->query_handle;
    pending->kind = thread->query_kind;
  }
}

SEC("uprobe")
int on_instruction(struct gt_registers* registers) {
  struct hit hit;
  if (!begin_hit(registers, &hit)) return 0;
  if (is_query(&hit)) {
    on_query(&hit, registers);
    return 0;
  }
  hit.thread->last_hit_ns = hit.now;
  if (hit.cookie.parts.is_return) {
    on_return(&hit, registers);
  } else {
    on_entry(&hit, registers);
  }
  return 0;
}

SEC("iter/task")
int list_open_calls(struct bpf_iter__task* context) {
  struct task_struct* task = context->task;
  learn_own_namespace();
  if (!task) return 0;
  struct gt_thread_calls* thread = bpf_task_storage_get(&threads, task, 0, 0);
  if (thread) bpf_seq_write(context->meta->seq, thread, sizeof(*thread));
  return 0;
}
