#include "cli/live/live_view.h"

#include "report/redact/redact.h"

namespace gputrace::cli {

std::unique_ptr<LiveView> LiveView::open(bool redact) {
  std::unique_ptr<Terminal> terminal = Terminal::open();
  if (!terminal) return nullptr;
  return std::unique_ptr<LiveView>(new LiveView(std::move(terminal), redact));
}

LiveView::LiveView(std::unique_ptr<Terminal> terminal, bool redact)
    : terminal_(std::move(terminal)), redact_(redact) {
  draw();
}

bool LiveView::handle_input() {
  const Terminal::Input input = terminal_->read_input();
  if (input.gone || !screen_.type(input.keys)) return false;
  if (input.needs_redraw) draw();
  return true;
}

void LiveView::show(Document document) {
  if (redact_) report::redact(document, report::Tagging::plain);
  screen_.update(std::move(document));
  draw();
}

void LiveView::draw() {
  terminal_->draw(screen_.draw(terminal_->size()));
}

}  // namespace gputrace::cli
