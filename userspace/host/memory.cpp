#include "host/memory.h"

#include <sys/uio.h>

namespace gputrace::host {

std::size_t ProcessMemory::read_some(std::uint64_t address, std::span<std::byte> into) const {
  const iovec local{into.data(), into.size()};
  const iovec remote{reinterpret_cast<void*>(address), into.size()};
  const ssize_t got = ::process_vm_readv(pid_, &local, 1, &remote, 1, 0);
  return got < 0 ? 0 : got;
}

}  // namespace gputrace::host
