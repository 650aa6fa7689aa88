#pragma once

#include "model/thread.h"
#include "stacks/thread_list.h"

namespace gputrace::stacks {

// Sets `syscall` and `wait_path`: what a blocked thread waits in, and on which file.
void describe_wait(int pid, const ThreadInfo& info, const host::Memory& memory, Thread& thread);

}  // namespace gputrace::stacks
