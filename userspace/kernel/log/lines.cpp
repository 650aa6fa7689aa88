#include "kernel/log/lines.h"

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/handle.h"
#include "base/unique_fd.h"

namespace gputrace::kernel {
namespace {

constexpr std::size_t kLongestLine = 4096;

Result<> reject_known_binary(std::string_view start) {
  constexpr auto kFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\xfd"
       "7zXZ",
       "is compressed; pipe it through `xz -dc`"},
      {"\x28\xb5\x2f\xfd", "is compressed; pipe it through `zstd -dc`"},
      {"BZh91AY", "is compressed; pipe it through `bzip2 -dc`"},
      {"PK\x03\x04", "is a zip archive; pipe it through `funzip`"},
      {"LPKSHHRH", "is a binary journal; pipe `journalctl -k --file FILE` in"},
      {"\x7f"
       "ELF",
       "is a program, not a log; give the output of `dmesg`"},
  });
  for (const auto& [magic, advice] : kFormats) {
    if (start.starts_with(magic)) return fail("it {}", advice);
  }
  return {};
}

// Zeros do not count: a log that was open in a crash has runs of them.
bool looks_binary(std::string_view start) {
  const auto odd = std::count_if(start.begin(), start.end(), [](char c) {
    return c > '\0' && c < ' ' && c != '\x1b' && (c < '\t' || c > '\r');
  });
  return odd > 8 && static_cast<std::size_t>(odd) > start.size() / 25;
}

void append_utf8(std::string& text, unsigned unit) {
  if (unit < 0x80) {
    text += static_cast<char>(unit);
    return;
  }
  // No kernel message depends on a character beyond the basic plane.
  if (unit >= 0xd800 && unit < 0xe000) unit = 0xfffd;
  if (unit < 0x800) {
    text += static_cast<char>(0xc0 | unit >> 6);
  } else {
    text += static_cast<char>(0xe0 | unit >> 12);
    text += static_cast<char>(0x80 | (unit >> 6 & 0x3f));
  }
  text += static_cast<char>(0x80 | (unit & 0x3f));
}

}  // namespace

Result<> LineSplitter::feed(std::string_view bytes) {
  if (encoding_ == Encoding::undecided && !bytes.empty()) {
    const std::string_view start = bytes.substr(0, 4096);
    if (auto known = reject_known_binary(start); !known) return known;
    std::array<std::size_t, 2> zeros{};
    for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
    const std::size_t many = start.size() / 4;
    if (start.starts_with("\xff\xfe") || zeros[1] > zeros[0] + many) {
      encoding_ = Encoding::utf16_little;
    } else if (start.starts_with("\xfe\xff") || zeros[0] > zeros[1] + many) {
      encoding_ = Encoding::utf16_big;
    } else if (looks_binary(start)) {
      return fail("it is not text; give the output of `dmesg` or `journalctl -k`");
    } else {
      encoding_ = Encoding::utf8;
    }
  }
  split_lines(encoding_ == Encoding::utf8 ? bytes : decode_utf16(bytes));
  return {};
}

std::string_view LineSplitter::decode_utf16(std::string_view bytes) {
  undecoded_ += bytes;
  decoded_.clear();
  const std::size_t low = encoding_ == Encoding::utf16_little ? 0 : 1;
  std::size_t at = 0;
  for (; at + 1 < undecoded_.size(); at += 2) {
    append_utf8(decoded_, static_cast<unsigned char>(undecoded_[at + low]) |
                              static_cast<unsigned char>(undecoded_[at + 1 - low]) << 8U);
  }
  undecoded_.erase(0, at);
  return decoded_;
}

// Any number of CRs before an LF are one line end. CRs alone end a line each.
void LineSplitter::split_lines(std::string_view text) {
  std::size_t next_feed = text.find('\n');
  std::size_t next_return = text.find('\r');
  for (std::size_t at = 0; at < text.size();) {
    if (next_feed < at) next_feed = text.find('\n', at);
    if (next_return < at) next_return = text.find('\r', at);
    const std::size_t end = std::min({next_feed, next_return, text.size()});
    if (end > at) {
      for (; returns_ > 1; --returns_) sink_("");
      returns_ = 0;
    }
    if (returns_ == 0) take_piece(text.substr(at, end - at), end < text.size());
    if (end < text.size()) returns_ = end == next_return ? std::min(returns_ + 1, 1 << 20) : 0;
    at = end + 1;
  }
}

void LineSplitter::take_piece(std::string_view piece, bool ends_line) {
  if (partial_.empty()) piece.remove_prefix(std::min(piece.find_first_not_of('\0'), piece.size()));
  piece = piece.substr(0, kLongestLine - partial_.size());
  if (ends_line && partial_.empty()) {
    sink_(piece);
    return;
  }
  partial_ += piece;
  if (ends_line) sink_(std::exchange(partial_, {}));
}

void LineSplitter::finish() {
  if (!partial_.empty()) sink_(std::exchange(partial_, {}));
}

Result<> read_lines(int fd, LineSplitter& splitter) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno(errno, "it is not open");
  // zlib passes through what is not gzip.
  const Handle<gzFile_s, gzclose> file(::gzdopen(copy.get(), "rb"));
  if (!file) return fail("out of memory");
  copy.release();

  std::vector<char> buffer(1 << 17);
  int size = 0;
  while ((size = ::gzread(file.get(), buffer.data(), buffer.size())) > 0) {
    if (auto fed = splitter.feed({buffer.data(), static_cast<std::size_t>(size)}); !fed) return fed;
  }
  const int code = errno;
  splitter.finish();
  int status = Z_OK;
  ::gzerror(file.get(), &status);
  if (status == Z_ERRNO) return fail_errno(code, "reading failed");
  if (status != Z_OK) return fail("its gzip data is damaged; `zcat` gives what is left of it");
  return {};
}

}  // namespace gputrace::kernel
