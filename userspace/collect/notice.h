#pragma once

#include <string>
#include <vector>

namespace gputrace::collect {

// Something that happened while we watched.
struct Notice {
  enum class Kind { attached, stuck, returned, exited, fault, kernel_event };
  Kind kind;
  int pid = 0;
  std::string text;  // one line, not yet made printable
};

inline void post(std::vector<Notice>& notices, Notice notice) {
  constexpr std::size_t kMostUnread = 1024;
  if (notices.size() < kMostUnread) notices.push_back(std::move(notice));
}

}  // namespace gputrace::collect
