#pragma once

#include <memory>

#include "cli/live/screen.h"
#include "cli/live/terminal.h"
#include "model/document.h"

namespace gputrace::cli {

// A `top` for the job. The destructor restores the terminal; print nothing until then.
class LiveView {
 public:
  // Null unless standard input and output are a terminal.
  static std::unique_ptr<LiveView> open(bool redact);

  // Call `handle_input` when this is readable.
  int fd() const { return terminal_->fd(); }
  // False if the user quit or the terminal is gone.
  bool handle_input();
  void show(Document document);

 private:
  LiveView(std::unique_ptr<Terminal> terminal, bool redact);
  void draw();

  std::unique_ptr<Terminal> terminal_;
  Screen screen_;
  bool redact_;
};

}  // namespace gputrace::cli
