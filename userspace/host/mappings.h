#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"

namespace gputrace::host {

struct Mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;  // 0 for anonymous memory
  bool readable = false;
  bool writable = false;
  bool executable = false;
  bool shared = false;
  std::string path;  // as the process sees it, without " (deleted)"; or "[heap]"; or empty

  bool holds(std::uint64_t address) const { return address >= start && address < end; }
  bool operator==(const Mapping&) const = default;
};

std::vector<Mapping> parse_mappings(std::string_view text);

// In address order. May block while the process holds its address-space lock.
Result<std::vector<Mapping>> read_mappings(int pid);

// The process's root folder, which stays usable after the process has died.
Result<UniqueFd> open_root(int pid);

// Opens a regular file for reading, with every link and ".." resolved inside `root`. Never opens a
// device or a FIFO.
Result<UniqueFd> open_in_root(int root, const std::string& path);

// The same, for a file whose text may reach a report: it must be one that anybody can read. A user
// namespace lets the process's owner put any file of the host's at any path.
Result<UniqueFd> open_public_file(int root, const std::string& folder, const std::string& name);

// The very file that is mapped, even if it was deleted or replaced. Where /proc does not give it,
// as for a dead process, it is the file at that path in `root` if that has the same inode.
Result<UniqueFd> open_mapped_file(int pid, int root, const Mapping& mapping);

}  // namespace gputrace::host
