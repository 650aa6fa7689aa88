#pragma once

#include <optional>

#include "model/document.h"

namespace gputrace::cli {

// A stalled job is often killed, by a watchdog or by its owner, while we trace it. What is left
// then shows only dead ranks, so this keeps the verdict from before.
class LastStall {
 public:
  void update(const Document& document);
  // The kept document, if ranks have died since it without the stall ending first.
  std::optional<Document> take_if_killed(const Document& now);

 private:
  std::optional<Document> kept_;
};

}  // namespace gputrace::cli
