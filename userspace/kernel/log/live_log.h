#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel/log/parser.h"

namespace gputrace::kernel {

// Follows this host's kernel log from its oldest record. Faults come with `wall` set.
class LiveLog {
 public:
  explicit LiveLog(LogParser::Sink sink);
  LiveLog(const LiveLog&) = delete;
  LiveLog& operator=(const LiveLog&) = delete;

  // Why the log cannot be read, if it cannot.
  const std::optional<std::string>& problem() const { return problem_; }

  // Reads a bounded number of records, and says whether that was all of them. Never blocks.
  bool read_some();
  // Hands over the faults whose later lines may be still to come.
  void flush() { parser_.flush(); }

  std::optional<Nanos> oldest() const { return oldest_; }  // on the wall clock
  std::uint64_t overwritten() const { return overwritten_; }

 private:
  bool read_device();
  bool read_by_syscall();
  void take(const LogRecord& record);

  LogParser parser_;
  UniqueFd device_;
  std::optional<std::string> problem_;
  Nanos offset_ = 0;  // from the log's clock to the monotonic one
  std::optional<Nanos> drained_at_;
  Nanos last_record_at_ = 0;
  std::optional<Nanos> last_uptime_;
  std::optional<Nanos> oldest_;
  std::optional<std::uint64_t> last_sequence_;
  std::uint64_t overwritten_ = 0;
};

}  // namespace gputrace::kernel
