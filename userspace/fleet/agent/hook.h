#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "fleet/agent/incident.h"

namespace gputrace::fleet {

// Runs the operator's program on each incident, without a shell, and never waits for it.
class Hook {
 public:
  static constexpr std::size_t kMostRunning = 8;
  static constexpr Nanos kTimeLimit = kMinute;

  // Fails unless `program` is a file that can be run.
  static Result<> check(const std::string& program);

  // With no program it does nothing.
  explicit Hook(std::string program) : program_(std::move(program)) {}

  void run(const Incident& incident, const std::string& path);
  // Collects the runs that have ended, and kills those past the time limit.
  void reap(Nanos now);
  bool is_running() const { return !runs_.empty(); }

 private:
  struct Run {
    int pid;
    Nanos deadline;
  };

  void complain(const std::string& problem) const;

  std::string program_;
  std::vector<Run> runs_;
};

}  // namespace gputrace::fleet
