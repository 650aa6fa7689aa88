#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collect/call_log.h"
#include "collect/inspector.h"
#include "collect/memory_senses.h"
#include "collect/options.h"
#include "collect/probe_driver.h"
#include "collect/roles.h"
#include "gputrace/lifecycle.h"
#include "nccl/history.h"
#include "steps/watch.h"

namespace gputrace::collect {

// What the watched processes share.
struct WatchContext {
  Options options;
  std::shared_ptr<const InspectorTools> tools;
  // Waking a thread costs the agent more than its look at a counter does.
  Workers inspections{options.pace == Pace::agent ? 1 : 8};
  // Mostly asleep in the kernel, which serves many of them with one grace period.
  Workers probe_changes{64};
  std::vector<Notice> notices;
  bool has_news = false;  // a process has shown something that may change its role
  int faults_to_unwind = 0;
};

// All that is known of one selected process. Nothing here blocks: what may is handed to a worker.
class WatchedProcess : public std::enable_shared_from_this<WatchedProcess> {
 public:
  WatchedProcess(const gt_process_row& row, bool named_by_user, WatchContext& context);

  int pid() const { return row_.pid; }
  int parent_pid() const { return row_.parent_pid; }  // the first that we saw
  Nanos started() const { return static_cast<Nanos>(row_.started_ns); }
  const std::shared_ptr<const Profile>& profile() const { return profile_; }
  // Or a framework whose groups need no GPU.
  bool maps_gpu_library() const { return maps_gpu_library_; }
  const std::optional<ThreadsSample>& sample() const { return sample_; }
  const std::optional<Exit>& exit() const { return exit_; }
  Nanos ended_at() const { return ended_at_; }
  bool crashed() const { return fault_.has_value(); }
  ProbeDriver& probes() { return probes_; }
  const ProbeDriver& probes() const { return probes_; }
  const CallLog& calls() const { return calls_; }
  nccl::History& history() { return history_; }
  const nccl::History& history() const { return history_; }
  const MemorySenses& senses() const { return senses_; }
  RoleEvidence role_evidence() const;

  // When it last hit a probe, or moved a communicator, a group or its optimizer; or else when we
  // found it.
  Nanos last_activity() const;
  Nanos read_at() const { return read_at_; }
  Nanos sampled_at() const { return sampled_at_; }
  // The last attempt at its stacks that has ended.
  struct Attempt {
    Nanos began = 0;
    Nanos took = 0;
  };
  const Attempt& last_sample() const { return last_sample_; }
  bool needs_profile() const { return needs_profile_; }
  const std::optional<Nanos>& inspecting_since() const { return inspecting_since_; }
  std::optional<std::string> unreadable(Nanos now) const;
  // No thread that makes calls has moved between the last two samples.
  bool lies_still() const;

  void inspect(bool counters, bool threads);
  // Samples it for as long as it is a rank.
  void follow_steps(bool is_rank);

  void on_row(const gt_process_row& row);
  void on_event(const gt_call_event& event);
  void on_threads(const std::vector<gt_thread_calls>& threads);
  void on_fault(const gt_fault& fault);
  void on_exit(std::optional<int> code, std::optional<Nanos> time);

  // Gives up the probes and files of a process that has exited, once its last events are in.
  // True the first time.
  bool release();
  const Process& constant() const { return constant_; }
  std::uint64_t lost_events() const { return lost_events_; }

  // Without its role.
  Process describe(const std::map<probes::Slot, probes::ProcessCounters>& counters, Nanos now,
                   bool with_timeline) const;

 private:
  void apply(Inspection inspection);
  void note_gaps(std::uint64_t lost_events);

  WatchContext& context_;
  gt_process_row row_;
  bool named_by_user_;
  Nanos found_at_ = monotonic_now();

  std::shared_ptr<Inspector> inspector_;
  std::optional<Nanos> inspecting_since_;
  bool needs_profile_ = true;
  Nanos read_at_ = 0;
  Nanos sampled_at_ = 0;
  Attempt last_sample_;
  std::optional<std::string> unreadable_;
  std::shared_ptr<const Profile> profile_;
  Process constant_;  // what the profile says, kept after it is gone
  RoleEvidence evidence_;
  bool maps_gpu_library_ = false;
  std::optional<ThreadsSample> sample_;
  bool frozen_ = false;

  ProbeDriver probes_;
  CallLog calls_;
  std::set<int> calling_threads_;
  Nanos last_hit_ = 0;
  FinishedWork finished_;
  nccl::History history_;
  MemorySenses senses_{history_};
  steps::Watch steps_;
  Nanos gap_noted_ = 0;
  std::uint64_t lost_events_ = 0;

  std::optional<Fault> fault_;
  Nanos faulted_at_ = 0;
  std::optional<Exit> exit_;
  Nanos ended_at_ = 0;
  bool released_ = false;
};

}  // namespace gputrace::collect
