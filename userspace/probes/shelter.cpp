#include "probes/shelter.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/blocked_signals.h"

namespace gputrace::probes {

void run_sheltered(std::function<void()> system_calls) {
  const auto helper_main = [](void* calls) {
    ::setpgid(0, 0);  // shells and `timeout` kill the whole group
    (*static_cast<std::function<void()>*>(calls))();
    return 0;
  };
  alignas(16) std::array<char, 16 << 10> stack;  // NOLINT(*-member-init)
  int helper = -1;
  {
    const BlockedSignals masked;
    helper = ::clone(helper_main, stack.data() + stack.size(), CLONE_VM | CLONE_FILES | CLONE_VFORK,
                     &system_calls);
    if (helper > 0) ::waitpid(helper, nullptr, static_cast<int>(__WCLONE));
  }
  // At a limit on processes, to go unsheltered is better than to leave probes in.
  if (helper < 0) system_calls();
}

}  // namespace gputrace::probes
