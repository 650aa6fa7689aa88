#include "fleet/agent/wakeup.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

namespace gputrace::fleet {

Result<Wakeup> Wakeup::open() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  // A blocked signal is queued even if it is ignored, as under nohup.
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&stop, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  Wakeup wakeup;
  wakeup.signals_.reset(::signalfd(-1, &stop, SFD_CLOEXEC | SFD_NONBLOCK));
  wakeup.bell_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  wakeup.either_.reset(::epoll_create1(EPOLL_CLOEXEC));
  for (const int source : {wakeup.signals_.get(), wakeup.bell_.get()}) {
    epoll_event readable{.events = EPOLLIN};
    if (::epoll_ctl(wakeup.fd(), EPOLL_CTL_ADD, source, &readable) != 0) {
      return fail_errno(errno, "cannot wait for signals");
    }
  }
  return wakeup;
}

void Wakeup::ring() const {
  ::eventfd_write(bell_.get(), 1);
}

bool Wakeup::take() const {
  eventfd_t rings = 0;
  ::eventfd_read(bell_.get(), &rings);
  signalfd_siginfo signal{};
  return ::read(signals_.get(), &signal, sizeof(signal)) > 0;
}

}  // namespace gputrace::fleet
