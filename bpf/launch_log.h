#pragma once

// Notes each launch in its process's log. Userspace reads that only once the process has stopped,
// so whatever repeats from step to step is stored once, and a launch costs one hash of its stack.

#include "gputrace/launches.h"
#include "task_helpers.h"

static const struct gt_kernel no_kernel;

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 1024);
  __type(key, struct gt_process_key);
  __type(value, struct gt_kernel);
} kernels SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, struct gt_process_key);
  __type(value, struct gt_launch_site);
} launch_sites SEC(".maps");

// The thread that launches, and its room to work in.
struct launcher {
  __u64 slot;
  __s64 tid;
  __u64 now;
  struct gt_launch_log* log;
  struct gt_launch_site* site;
  __u8* frame;  // GT_PYTHON_FRAME_BYTES
};

static __always_inline __u64 read_word(__u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof(word), (void*)address);
  return word;
}

static __always_inline __u64 word_of_frame(const struct launcher* launcher, __u8 offset) {
  return *(__u64*)(launcher->frame + (opaque(offset) & (GT_PYTHON_FRAME_BYTES - 8)));
}

static __always_inline __u64 hash_word(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}

static __always_inline __u64 innermost_frame(const struct launcher* launcher) {
  const struct gt_python* python = &launcher->log->python;
  __u64 pointer = 0;
  for (int i = 0; i < GT_PYTHON_THREADS; i++) {
    if (python->threads[i].tid == launcher->tid) pointer = python->threads[i].innermost;
  }
  if (!pointer) return 0;
  return python->indirection < 0 ? read_word(pointer)
                                 : read_word(read_word(pointer) + python->indirection);
}

// Copies the innermost frames, as they are, into the site. Returns their hash.
// Each of `receivers` is left as the address of its value.
static __always_inline __u64 copy_python_stack(const struct launcher* launcher) {
  const __u8 first_shim_owner = 3;  // such frames mark an entry from C
  const struct gt_python* python = &launcher->log->python;
  struct gt_python_stack* stack = &launcher->site->python;
  __u64 address = innermost_frame(launcher);
  __u64 hash = 0;
  stack->depth = 0;
  for (int i = 0; i < GT_PYTHON_FRAMES && address; i++) {
    const __u64 bytes = opaque(python->frame_bytes) % GT_PYTHON_FRAME_BYTES;
    if (bpf_probe_read_user(launcher->frame, bytes, (void*)address)) break;
    if (i < GT_PYTHON_RECEIVERS) stack->receivers[i] = address + python->locals;
    address = word_of_frame(launcher, python->previous);
    const __u64 owner = launcher->frame[opaque(python->owner) % GT_PYTHON_FRAME_BYTES];
    const int is_shim = python->owner && owner >= first_shim_owner;
    stack->frames[i].code = is_shim ? 0 : word_of_frame(launcher, python->code);
    stack->frames[i].position = is_shim ? 0 : word_of_frame(launcher, python->position);
    stack->depth = i + 1;
    hash = hash_word(hash_word(hash, stack->frames[i].code), stack->frames[i].position);
  }
  return hash;
}

// Completes the site, of which the caller has set what is launched.
static __always_inline void note_site(const struct launcher* launcher, struct gt_launch* into) {
  struct gt_launch_site* site = launcher->site;
  const __u64 what = hash_word(hash_word(site->work, site->handle), site->stream);
  const struct gt_process_key key = {launcher->slot, hash_word(what, copy_python_stack(launcher))};
  into->time_ns = launcher->now;
  into->site = key.id;
  if (bpf_map_lookup_elem(&launch_sites, &key)) return;
  __u64* receivers = site->python.receivers;
  for (int i = 0; i < GT_PYTHON_RECEIVERS; i++) receivers[i] = read_word(receivers[i]);
  bpf_map_update_elem(&launch_sites, &key, site, BPF_NOEXIST);
}

static __always_inline struct gt_kernel* kernel_of(const struct launcher* launcher) {
  const struct gt_process_key key = {launcher->slot, launcher->site->handle};
  struct gt_kernel* kernel = bpf_map_lookup_elem(&kernels, &key);
  if (kernel) return kernel;
  bpf_map_update_elem(&kernels, &key, &no_kernel, BPF_NOEXIST);
  return bpf_map_lookup_elem(&kernels, &key);
}

// The arguments are those of the driver's public header.
static __always_inline void note_launch(const struct launcher* launcher, __u64 work,
                                        const __u64* arguments,
                                        const struct gt_registers* registers) {
  const __u64 stream_in_config = 32;
  const __u64 ninth_on_stack = GT_RETURN_ADDRESS_BYTES + 8 * (8 - GT_REGISTER_ARGUMENTS);
  struct gt_launch_site* site = launcher->site;
  site->work = work;
  site->handle = arguments[work == GT_CONFIGURED_KERNEL ? 1 : 0];
  site->stream = work == GT_GRAPH    ? arguments[1]
                 : work == GT_KERNEL ? read_word(registers->sp + ninth_on_stack)
                                     : read_word(arguments[0] + stream_in_config);
  const __u64 turn = __sync_fetch_and_add(&launcher->log->launched, 1);
  note_site(launcher, &launcher->log->launches[turn % GT_LAUNCHES]);
  if (work == GT_GRAPH) return;
  struct gt_kernel* kernel = kernel_of(launcher);
  if (!kernel || kernel->first_ns) return;
  kernel->first_ns = launcher->now;
  bpf_probe_read_kernel(&kernel->registers, sizeof(*registers), registers);
  bpf_probe_read_user(kernel->stack, sizeof(kernel->stack), (void*)registers->sp);
}

static __always_inline void note_lookup(const struct launcher* launcher, const __u64* arguments) {
  struct gt_launch_site* site = launcher->site;
  site->work = GT_LOOKUP;
  site->handle = read_word(arguments[0]);
  site->stream = 0;
  struct gt_kernel* kernel = kernel_of(launcher);
  if (!kernel) return;
  const int is_known = kernel->name[0] || kernel->first_ns;
  bpf_probe_read_user_str(kernel->name, sizeof(kernel->name), (void*)arguments[2]);
  if (is_known) return;
  note_site(launcher, &launcher->log->last_lookup);
  __sync_fetch_and_add(&launcher->log->looked_up, 1);
}
