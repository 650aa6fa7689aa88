#pragma once

#include <optional>

#include "gputrace/lifecycle.h"
#include "model/process.h"
#include "target/address_space.h"

namespace gputrace::collect {

// `code` is as wait() gives it; `time` is monotonic.
Exit describe_exit(std::optional<int> code, std::optional<Nanos> time);

// Without its stack.
Fault describe_fault(const gt_fault& fault);

// From the copy that the kernel made; the process may be dead by now, and then `last_known`
// has to do. May block.
NativeStack unwind_fault(const gt_fault& fault, const target::AddressSpace& last_known);

}  // namespace gputrace::collect
