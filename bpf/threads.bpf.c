// Lists the threads of one process with their saved user registers, and stops none of them.

#include "gputrace/threads.h"
#include "task_helpers.h"

char LICENSE[] SEC("license") = "GPL";

int wanted_pid;

SEC("iter/task")
int list_threads(struct bpf_iter__task* context) {
  struct task_struct* task = context->task;
  learn_own_namespace();
  if (!task || visible_pid(task) != wanted_pid) return 0;
  struct gt_thread thread = {
      .tid = visible_tid(task),
      .inner_tid = inner_tid(task),
      .state = BPF_CORE_READ(task, __state) | BPF_CORE_READ(task, exit_state),
      .cpu_ns = BPF_CORE_READ(task, se.sum_exec_runtime),
      .sleeps = BPF_CORE_READ(task, nvcsw),
      .preemptions = BPF_CORE_READ(task, nivcsw),
      .thread_pointer = BPF_CORE_READ(task, thread.fsbase),
  };
  bpf_core_read(thread.name, 16, &task->comm);
  read_user_state(task, &thread.user);
  bpf_seq_write(context->meta->seq, &thread, sizeof(thread));
  return 0;
}
