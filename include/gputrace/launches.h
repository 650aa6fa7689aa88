#pragma once

#include "arch/kernel_abi.h"

// What the probes keep of each launch, so that a kernel that never ends can be named later.

#define GT_LAUNCHES 1024  // about as many as the driver queues before a launch blocks
#define GT_PYTHON_THREADS 8
#define GT_PYTHON_FRAMES 24
#define GT_PYTHON_RECEIVERS 6
#define GT_PYTHON_FRAME_BYTES 128
#define GT_CALLER_STACK_BYTES 3072
#define GT_KERNEL_NAME_BYTES 512

// What a hit on a function tells of the GPU's work.
enum gt_work {
  GT_NO_WORK,
  GT_KERNEL,             // cuLaunchKernel and cuLaunchCooperativeKernel
  GT_CONFIGURED_KERNEL,  // cuLaunchKernelEx
  GT_GRAPH,
  GT_LOOKUP,  // it stores the handle of a kernel that it is given the name of
};

// Where a thread's Python frames are, as offsets into what the interpreter keeps.
struct gt_python {
  struct {
    __s64 tid;
    __u64 innermost;  // the address of the pointer to its innermost frame
  } threads[GT_PYTHON_THREADS];
  __s32 indirection;  // where that pointer leads to another first; else negative
  __u32 locals;
  __u8 frame_bytes;
  __u8 previous;
  __u8 code;
  __u8 position;
  __u8 owner;  // 0 where no frame is the interpreter's own
};

struct gt_python_stack {
  __u64 depth;
  struct {
    __u64 code;
    __u64 position;
  } frames[GT_PYTHON_FRAMES];
  __u64 receivers[GT_PYTHON_RECEIVERS];  // the `self` of the innermost frames
};

struct gt_process_key {
  __u64 slot;
  __u64 id;  // a kernel's handle, or a site's hash
};

// One kernel, on one stream, from one Python stack.
struct gt_launch_site {
  __u64 work;
  __u64 handle;
  __u64 stream;
  struct gt_python_stack python;
};

struct gt_kernel {
  char name[GT_KERNEL_NAME_BYTES];  // empty if it was looked up before we came
  __u64 first_ns;
  struct gt_registers registers;  // at its first launch; zeros before
  __u8 stack[GT_CALLER_STACK_BYTES];
};

struct gt_launch {
  __u64 time_ns;
  __u64 site;
};

// The latest launches of a process, and the last kernel that it looked up for the first time.
struct gt_launch_log {
  struct gt_python python;
  __u64 launched;
  __u64 looked_up;
  struct gt_launch last_lookup;
  struct gt_launch launches[GT_LAUNCHES];
};
