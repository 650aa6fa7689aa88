#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.h"

// A stack says where a thread is, not that it stayed: a healthy job can spend 99% of its time in
// one function. This decides since when a thread has been in the same call.
namespace gputrace::collect {

// One stack that shows a thread inside a traced function.
struct Sighting {
  Nanos not_before = 0;
  Nanos not_after = 0;
  // A hash of the function, its callers and the registers that they keep. One call never changes
  // it.
  std::uint64_t callers = 0;
  // A hash of the callers' local variables. Only another thread can change it during a call.
  std::uint64_t locals = 0;
  bool lay_still = false;  // the thread has not run since the sighting before

  // From the probes, read after the stack.
  std::optional<Nanos> entries_since;  // the entry probe has been attached since then
  Nanos last_entry = 0;                // of this thread into this function
  std::optional<Nanos> entered;        // of the open call at this very stack pointer
};

struct CallEvidence {
  Sighting last;
  // Proof that it has been the same call since then: a silent entry probe, or a thread that never
  // ran.
  Nanos proven_since = 0;
  bool saw_entry = false;  // `proven_since` is when it began, not a bound
  // It has looked like the same call since then, and no probe says otherwise.
  Nanos alike_since = 0;
};

// Nothing if the call in the stack has ended since.
std::optional<CallEvidence> weigh(const Sighting& sighting,
                                  const std::optional<CallEvidence>& before);

}  // namespace gputrace::collect
