#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/document.h"

// This folder boils a document down to what the text report, the page and the live view all show.
// Its results point into the document, and its strings are not escaped for any of them.
namespace gputrace::report {

// What the analysis and the findings say of a process, the gravest first.
enum class Standing { culprit, exited, stopped, waiting, blocked, unreadable, idle, running };
constexpr auto enum_names(Standing /*tag*/) {
  return std::to_array<std::string_view>(
      {"culprit", "exited", "stopped", "waiting", "blocked", "unreadable", "idle", "running"});
}

struct ProcessView {
  const Snapshot* host = nullptr;
  const Process* process = nullptr;
  Standing standing = Standing::running;
  const JobStatus* job = nullptr;    // null for a process that is in none
  const RankStatus* rank = nullptr;  // null for a worker; of several GPUs, the gravest
  const Thread* thread = nullptr;    // the one that best shows what it does; may be null

  bool is_culprit() const { return standing == Standing::culprit; }
  std::optional<Place> place() const;
};

// Null where the index is out of range, as it can be in a file.
template <typename T>
const T* item_at(const std::vector<T>& items, std::optional<std::uint32_t> index) {
  return index && *index < items.size() ? &items[*index] : nullptr;
}

const Process* process_of(const Document& document, const RankStatus& rank);

// Every process of the document, by job and then by rank.
std::vector<ProcessView> processes_of(const Document& document);

// "rank 2 (node-3, pid 4312)", "ranks 0-1,3-7", "4 workers of rank 2".
std::string name_processes(const std::vector<ProcessView>& processes);
// "rank 2", or "pid 4312" where it has none.
std::string short_name(const Process& process);
// "rank 2", "ranks 0-1,3".
std::string name_ranks(const std::vector<int>& ranks);
// "rank 2, node-3, pid 4312, GPU 2, 0000:41:00.0".
std::string name_culprit(const Culprit& culprit);
// "node-1, node-2 and 14 more".
std::string name_some(const std::vector<std::string>& names, std::size_t most = 3);
// "1 rank", "16,384 ranks".
std::string counted(std::uint64_t count, std::string_view noun);

// "16 processes on 2 hosts, watched for 3.00 s until 2026-03-05T12:00:01Z".
std::string describe_scope(const Document& document);

// A saved report may hold any numbers, so differences of its times saturate.
Nanos minus(Nanos a, Nanos b);

}  // namespace gputrace::report
