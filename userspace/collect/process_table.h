#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "collect/discovery.h"
#include "collect/watched_process.h"

namespace gputrace::collect {

// The selected processes, alive or lately ended, and how they are related.
class ProcessTable {
 public:
  using Entry = std::shared_ptr<WatchedProcess>;

  // False if there are too many.
  bool add(Entry process);
  const std::list<Entry>& all() const { return all_; }
  // The newest that had this pid.
  WatchedProcess* find(int pid) const;
  WatchedProcess* find(probes::Slot slot) const;

  void update_roles();
  RoleOf role_of(const WatchedProcess& process) const;
  // A loader worker cannot use the CUDA that it inherited, so probing it would only cost.
  bool is_worth_probing(const WatchedProcess& process) const;
  bool is_worth_reading(const WatchedProcess& process) const;
  // It is worth reading, or may be once its parent has been read, and no reading has come back.
  bool is_yet_to_be_read(const WatchedProcess& process) const;

  std::vector<int> live_pids() const;
  void pin_disagreements() const;
  // Of the ranks that we do not have yet.
  PeerMarks missing_peers() const;
  // Drops ended processes that tell nothing. With `expire`, also those whose job has ended.
  void prune(Nanos now, bool expire);

  std::vector<Process> describe(const std::map<probes::Slot, probes::ProcessCounters>& counters,
                                Nanos now, bool with_timeline) const;
  std::uint64_t left_out() const { return left_out_; }

 private:
  bool job_lives(const WatchedProcess& ended, Nanos now) const;

  std::list<Entry> all_;
  std::map<int, WatchedProcess*> by_pid_;
  std::map<const WatchedProcess*, RoleOf> roles_;
  std::uint64_t left_out_ = 0;
};

}  // namespace gputrace::collect
