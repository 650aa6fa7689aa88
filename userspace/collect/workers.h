#pragma once

#include <functional>
#include <memory>

#include "base/unique_fd.h"

namespace gputrace::collect {

// Runs work that may block for ever, such as reading a wedged process, away from the thread that
// owns the collector's state. A blocked job is abandoned, never waited for, so jobs must own what
// they use.
class Workers {
 public:
  // Runs on the owner's thread, in finish().
  using Completion = std::function<void()>;
  using Job = std::function<Completion()>;

  // At most `concurrency` jobs run at once, not counting those that seem to be blocked.
  explicit Workers(int concurrency);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  void submit(Job job);

  // Readable when finish() has something to do.
  int fd() const;
  // Runs the completions of the jobs that have ended, and replaces threads that are blocked.
  void finish();
  // No job is queued, running or waiting to complete.
  bool idle() const;

 private:
  struct Shared;
  static void work(const std::shared_ptr<Shared>& shared);
  void add_thread_if_needed();

  std::shared_ptr<Shared> shared_;
  int concurrency_;
  std::size_t unfinished_ = 0;
};

}  // namespace gputrace::collect
