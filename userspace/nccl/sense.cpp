#include "nccl/sense.h"

#include "nccl/last_warning.h"

namespace gputrace::nccl {

Sense::Read Sense::next_read(bool thorough) {
  return [this, reader = reader_, hints = history_.hints(),
          thorough](const target::Loaded& loaded) -> Update {
    if (loaded.nccl.empty()) return nullptr;
    return [this, error = read_sticky_error(loaded),
            reading = reader->read(loaded.space, loaded.nccl, hints, thorough)]() mutable {
      if (error && !failure_)
        failure_ = {.function = "NCCL", .time_ns = wall_now(), .error = error};
      addresses_.clear();
      for (const CommunicatorReading& each : reading.communicators)
        addresses_.push_back(each.address);
      if (reading.thorough) problem_ = reading.problem;
      if (reading.layout_problem) problem_ = reading.layout_problem;
      history_.on_reading(std::move(reading));
    };
  };
}

void Sense::describe(Process& process, Nanos now) const {
  process.communicators = history_.communicators(now);
  if (failure_) process.failed_calls = {*failure_};
}

}  // namespace gputrace::nccl
