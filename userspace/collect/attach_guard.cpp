#include "collect/attach_guard.h"

#include <algorithm>
#include <thread>

namespace gputrace::collect {
namespace {

std::vector<int> locked_pids(const std::vector<gt_process_row>& rows) {
  std::vector<int> pids;
  for (const gt_process_row& row : rows) {
    if (row.lock_held != 0) pids.push_back(row.pid);
  }
  return pids;
}

}  // namespace

void AttachGuard::update(const std::vector<gt_process_row>& rows) {
  locked_ = locked_pids(rows);
  decided_ = false;
  refusal_.reset();
}

bool AttachGuard::allows() {
  if (std::exchange(decided_, true)) return !refusal_;
  constexpr int kLooks = 5;
  for (int look = 0; look < kLooks && !locked_.empty(); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::vector<int> still = locked_pids(senses_.list_processes());
    std::erase_if(locked_,
                  [&](int pid) { return std::count(still.begin(), still.end(), pid) == 0; });
  }
  std::erase_if(locked_, [&](int pid) { return !discovery_.may_use_gpu(pid); });
  if (locked_.empty()) return true;
  refusal_ = fmt::format(
      "pid {} does not let go of its address-space lock, so attaching could hang the host's forks",
      locked_.front());
  return false;
}

}  // namespace gputrace::collect
