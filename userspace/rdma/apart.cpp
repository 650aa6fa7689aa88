#include "rdma/apart.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "base/blocked_signals.h"

namespace gputrace::rdma {
namespace {

constexpr std::size_t kStackBytes = 256 << 10;

struct Errand {
  const std::function<void()>& work;
  int parent = ::getpid();
};

// The calling thread is suspended meanwhile, so this may use its thread-local storage.
int run_errand(void* argument) noexcept {
  const Errand& errand = *static_cast<const Errand*>(argument);
  // Once we are gone, it could wait for ever for a lock that one of our threads held.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // If it blocks, it must not keep our probes attached or our output open.
  ::closefrom(0);
  if (::getppid() == errand.parent) errand.work();
  return 0;
}

}  // namespace

Result<> run_apart(const std::function<void()>& work) {
  Errand errand{work};
  const auto stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  const BlockedSignals masked;
  const int helper =
      ::clone(run_errand, stack.get() + kStackBytes, CLONE_VM | CLONE_VFORK, &errand);
  if (helper < 0) return fail_errno(errno, "cannot start the process that reads the NICs");
  ::waitpid(helper, nullptr, static_cast<int>(__WCLONE));
  return {};
}

}  // namespace gputrace::rdma
