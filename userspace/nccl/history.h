#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/call_event.h"
#include "model/communicator.h"
#include "nccl/reading.h"

namespace gputrace::nccl {

// What is known of one process's communicators, from its calls and from its memory. Never blocks.
class History {
 public:
  History();
  History(History&&) noexcept;
  History& operator=(History&&) noexcept;
  ~History();

  // The events of one thread must come in order.
  void on_call(const CallEvent& event);
  // Entries may have been missed up to `until`.
  void on_gap(Nanos until);
  void on_reading(Reading reading);

  // The communicators that calls have named, for Reader::read.
  std::vector<std::uint64_t> hints() const;
  // When it last called or launched an operation, replayed a graph or moved a transfer. Monotonic.
  std::optional<Nanos> last_progress() const;
  // In the order in which they were first seen. `now` is monotonic.
  std::vector<Communicator> communicators(Nanos now) const;

 private:
  friend void pin_disagreements(std::span<History* const> histories);

  struct State;
  std::unique_ptr<State> state_;
};

// Compares the ranks of each communicator, and makes them keep the operations around the first
// position at which they differ. Call it at least once for every 1024 events of a process.
void pin_disagreements(std::span<History* const> histories);

}  // namespace gputrace::nccl
