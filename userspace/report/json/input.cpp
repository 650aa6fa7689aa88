#include "report/json/input.h"

#include <unistd.h>

#include <algorithm>

#include "base/units.h"

namespace gputrace::report {
namespace {

constexpr std::size_t kInputBlock = 64 << 10;

void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code);
    return;
  }
  const int trailing = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  out += static_cast<char>(0xff80 >> trailing | code >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

// Returns how many bytes it used: a character may be split between blocks.
std::size_t append_utf16(std::string& out, std::string_view raw, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(raw[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<unsigned char>(raw[at + (big_endian ? 1 : 0)]);
  };
  std::size_t at = 0;
  for (; at + 2 <= raw.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800) {
      if (at + 4 > raw.size()) break;
      if ((unit(at + 2) & 0xfc00) == 0xdc00) {
        at += 2;
        code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
      }
    }
    append_utf8(out, code >= 0xd800 && code <= 0xdfff ? 0xfffd : code);
  }
  return at;
}

}  // namespace

Input::Input(int fd, const ReadLimits& limits) : limits_(limits), fd_(fd) {}

Input::Input(std::string_view text, const ReadLimits& limits) : limits_(limits), text_(text) {}

std::size_t Input::line() {
  const std::string_view taken(buffer_.data(), next_ - buffer_.data());
  for (auto at = taken.find('\n', line_counted_to_); at != std::string_view::npos;
       at = taken.find('\n', at + 1)) {
    ++line_;
  }
  line_counted_to_ = taken.size();
  return line_;
}

std::string_view Input::peek_line(std::size_t most) {
  while (true) {
    const std::string_view held = std::string_view(next_, end_ - next_).substr(0, most);
    const std::size_t newline = held.find('\n');
    if (newline != std::string_view::npos) return held.substr(0, newline);
    if (held.size() == most) return held;
    if (!refill()) return {next_, static_cast<std::size_t>(end_ - next_)};
  }
}

bool Input::read_block() {
  if (fd_ < 0) {
    const std::string_view block = text_.substr(0, kInputBlock);
    text_.remove_prefix(block.size());
    raw_ += block;
    return !block.empty();
  }
  const std::size_t held = raw_.size();
  raw_.resize(held + kInputBlock);
  const ssize_t got = TEMP_FAILURE_RETRY(::read(fd_, raw_.data() + held, kInputBlock));
  if (got < 0) failure_ = fail_errno(errno, "cannot read it").value();
  raw_.resize(held + std::max<ssize_t>(got, 0));
  return got > 0;
}

// Without a byte order mark, UTF-16 shows by the zero half of its first, ASCII, character.
void Input::choose_encoding() {
  encoding_ = Encoding::utf8;
  if (raw_.starts_with("\xff\xfe") || raw_.starts_with("\xfe\xff")) {
    encoding_ = raw_[0] == '\xff' ? Encoding::utf16_little : Encoding::utf16_big;
    raw_.erase(0, 2);
  } else if (raw_.starts_with("\xef\xbb\xbf")) {
    raw_.erase(0, 3);
  } else if (raw_.size() >= 2 && (raw_[0] == 0) != (raw_[1] == 0)) {
    encoding_ = raw_[1] == 0 ? Encoding::utf16_little : Encoding::utf16_big;
  }
}

void Input::decode() {
  if (encoding_ == Encoding::undecided) {
    if (raw_.size() < 3 && !ended_) return;
    choose_encoding();
  }
  if (encoding_ == Encoding::utf8) {
    buffer_ += raw_;
    raw_.clear();
  } else {
    raw_.erase(0, append_utf16(buffer_, raw_, encoding_ == Encoding::utf16_big));
  }
}

bool Input::refill() {
  if (ended_ || failure_) return false;
  if (offset() > limits_.source_bytes) {
    failure_ = Error{fmt::format("it is larger than the limit of {}; split it by job",
                                 format_bytes(limits_.source_bytes))};
    return false;
  }
  if (offset() - mark_ > limits_.token_bytes) {
    failure_ = Error{fmt::format("line {} has a string or other text longer than the limit of {}",
                                 line(), format_bytes(limits_.token_bytes))};
    return false;
  }
  line();
  dropped_ += line_counted_to_;
  buffer_.erase(0, std::exchange(line_counted_to_, 0));
  const std::size_t held = buffer_.size();
  while (buffer_.size() == held && !ended_) {
    ended_ = !read_block();
    decode();
  }
  next_ = buffer_.data();
  end_ = next_ + buffer_.size();
  return buffer_.size() > held;
}

}  // namespace gputrace::report
