#include "cli/last_stall.h"

#include <algorithm>
#include <utility>

namespace gputrace::cli {
namespace {

struct RankTally {
  int stuck = 0;
  int killed = 0;
};

RankTally tally_ranks(const Document& document) {
  RankTally tally;
  for (const Snapshot& host : document.hosts) {
    for (const Process& process : host.processes) {
      if (process.role != Role::rank) continue;
      tally.killed += process.exit && process.exit->status != 0 ? 1 : 0;
      tally.stuck +=
          std::any_of(process.threads.begin(), process.threads.end(),
                      [](const Thread& thread) { return thread.call && thread.call->stuck; })
              ? 1
              : 0;
    }
  }
  return tally;
}

}  // namespace

void LastStall::update(const Document& document) {
  const RankTally now = tally_ranks(document);
  if (kept_ && now.killed > tally_ranks(*kept_).killed) return;
  kept_ = now.stuck > 0 ? std::optional(document) : std::nullopt;
}

std::optional<Document> LastStall::take_if_killed(const Document& now) {
  const RankTally tally = tally_ranks(now);
  if (!kept_ || tally.stuck > 0 || tally.killed <= tally_ranks(*kept_).killed) return std::nullopt;
  return std::exchange(kept_, std::nullopt);
}

}  // namespace gputrace::cli
