#pragma once

#include <memory>

#include "nccl/history.h"
#include "nccl/reader.h"
#include "target/sense.h"

namespace gputrace::nccl {

// NCCL's communicators. The probes add their calls to the same history.
class Sense final : public target::Sense {
 public:
  explicit Sense(History& history) : history_(history) {}

  bool applies_to(const target::Loaded& loaded) const override { return !loaded.nccl.empty(); }
  Read next_read(bool thorough) override;
  void release() override { reader_.reset(); }

  std::optional<Nanos> last_progress() const override { return history_.last_progress(); }
  const std::vector<std::uint64_t>& memberships() const override { return addresses_; }
  void describe(Process& process, Nanos now) const override;
  std::vector<Coverage> coverage() const override { return {{"nccl_memory", !problem_, problem_}}; }

 private:
  History& history_;
  std::shared_ptr<Reader> reader_ = std::make_shared<Reader>();
  std::vector<std::uint64_t> addresses_;
  std::optional<std::string> problem_;
  std::optional<PastCall> failure_;  // from its last warning, which names no call or thread
};

}  // namespace gputrace::nccl
