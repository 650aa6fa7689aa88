#pragma once

#include <csignal>
#include <initializer_list>

namespace gputrace {

// Blocks signals in this thread while it lives. A thread or process started meanwhile keeps them
// blocked.
class BlockedSignals {
 public:
  explicit BlockedSignals(std::initializer_list<int> except = {}) {
    sigset_t blocked;
    ::sigfillset(&blocked);
    for (const int signal : except) ::sigdelset(&blocked, signal);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace gputrace
