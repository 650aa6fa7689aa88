#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace gputrace {

// Reads at most `limit` bytes, and never waits for a FIFO's writer.
Result<std::string> read_file(const std::string& path, std::size_t limit = 1 << 20);

// Reads to the end of `fd`, or to `limit` bytes.
Result<std::string> read_all(int fd, std::size_t limit);

Result<std::string> read_link(const std::string& path);

// The names in a folder, sorted, without "." and "..".
Result<std::vector<std::string>> list_folder(const std::string& path);

Result<> write_all(int fd, std::string_view data);

// Puts `data` at `path` whole or not at all, readable by its owner alone. A path that is a device
// or a pipe, such as /dev/stdout, is written in place, unless another user put it there.
Result<> write_file_atomically(const std::string& path, std::string_view data);

// Fails where write_file_atomically is sure to, so that a long run need not end in a lost report.
Result<> check_writable(const std::string& path);

}  // namespace gputrace
