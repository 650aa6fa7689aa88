#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "model/thread.h"
#include "target/address_space.h"

namespace gputrace::stacks {

// The function and module of each address. All at once, since each file takes one pass.
std::map<std::uint64_t, NativeFrame> name_addresses(const target::AddressSpace& space,
                                                    const std::set<std::uint64_t>& addresses);

}  // namespace gputrace::stacks
