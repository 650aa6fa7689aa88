#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/result.h"

namespace gputrace::kernel {

// Splits bytes into lines of UTF-8, in constant memory. Takes UTF-8 or UTF-16, with or without a
// byte order mark, and LF, CRLF or CR. A line of more than 4 KiB is cut.
class LineSplitter {
 public:
  using Sink = std::function<void(std::string_view)>;
  explicit LineSplitter(Sink sink) : sink_(std::move(sink)) {}

  // The first piece decides the encoding. Fails if it shows that this is no text.
  Result<> feed(std::string_view bytes);
  void finish();

 private:
  enum class Encoding { undecided, utf8, utf16_little, utf16_big };

  std::string_view decode_utf16(std::string_view bytes);
  void split_lines(std::string_view text);
  void take_piece(std::string_view piece, bool ends_line);

  Sink sink_;
  Encoding encoding_ = Encoding::undecided;
  std::string undecoded_;
  std::string decoded_;
  std::string partial_;
  int returns_ = 0;  // CRs since the last other character
};

// Feeds `splitter` all of a file, which may be compressed with gzip.
Result<> read_lines(int fd, LineSplitter& splitter);

}  // namespace gputrace::kernel
