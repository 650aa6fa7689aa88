#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "report/text/page.h"

namespace gputrace::cli {

struct ScreenSize {
  std::size_t columns = 80;
  std::size_t rows = 24;
};

// The terminal on standard input and output, on its alternate screen and without echo. It is put
// back by the destructor, by Ctrl-Z, and by any fatal signal that had no handler. One at a time.
class Terminal {
 public:
  // Null unless both are a terminal that can move its cursor, and we are in its foreground.
  static std::unique_ptr<Terminal> open();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  // Readable after a key, a resize or a return to the foreground.
  int fd() const { return poller_.get(); }
  struct Input {
    std::string keys;
    bool needs_redraw = false;
    bool gone = false;
  };
  // What happened since the last call, without waiting.
  Input read_input();

  ScreenSize size() const;
  void draw(const std::vector<report::Line>& lines);

 private:
  Terminal(UniqueFd poller, UniqueFd wakeup);
  // False while we are in the background, where the terminal is the shell's.
  bool claim();

  UniqueFd poller_;
  UniqueFd wakeup_;
  std::vector<int> caught_signals_;
  bool color_ = false;
};

}  // namespace gputrace::cli
