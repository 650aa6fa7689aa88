#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "ebpf/libbpf.h"

namespace gputrace::ebpf {

// Whether a task iterator can be kept to one process, as from Linux 6.1.
bool iterates_by_process(const bpf_program* program);

Result<std::string> run_task_iterator(const bpf_program* program, int pid, std::size_t limit);

// Runs a task iterator that writes whole `Row`s. With a pid it may skip the tasks of other
// processes.
template <typename Row>
Result<std::vector<Row>> iterate(const bpf_program* program, int pid = 0) {
  constexpr std::size_t kMostRows = 1 << 17;
  const auto bytes = run_task_iterator(program, pid, kMostRows * sizeof(Row));
  if (!bytes) return propagate(bytes);
  std::vector<Row> rows(bytes->size() / sizeof(Row));
  if (!rows.empty()) std::memcpy(rows.data(), bytes->data(), rows.size() * sizeof(Row));
  return rows;
}

}  // namespace gputrace::ebpf
