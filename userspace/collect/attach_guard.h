#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collect/discovery.h"
#include "collect/senses.h"

namespace gputrace::collect {

// Attaching takes the address-space lock of every process that maps the library, and holds up every
// fork on the host while it waits. So it must not begin while one of those locks is stuck.
class AttachGuard {
 public:
  AttachGuard(const Senses& senses, Discovery& discovery)
      : senses_(senses), discovery_(discovery) {}

  // Takes the host's current processes.
  void update(const std::vector<gt_process_row>& rows);
  // Decided once for each update, which may take a few milliseconds.
  bool allows();
  // Why it has refused since the last update, if it has.
  const std::optional<std::string>& refusal() const { return refusal_; }

 private:
  const Senses& senses_;
  Discovery& discovery_;
  std::vector<int> locked_;
  bool decided_ = false;
  std::optional<std::string> refusal_;
};

}  // namespace gputrace::collect
