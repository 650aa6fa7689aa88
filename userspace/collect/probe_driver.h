#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collect/inspector.h"
#include "collect/workers.h"
#include "probes/call_stats.h"

namespace gputrace::collect {

// Keeps the probes of one process as they should be. Every change waits for the kernel, so it runs
// on a worker, and nothing here blocks.
class ProbeDriver {
 public:
  ProbeDriver(int pid, std::shared_ptr<probes::CallProgram> program, Workers& workers)
      : pid_(pid), program_(std::move(program)), workers_(&workers) {}

  // Whether attach(), clear_leftovers() or attach_queries() has something to do.
  bool lacks(const Profile& profile) const;
  bool clearing_is_due(Nanos now) const;
  bool queries_are_due(Nanos last_activity, Nanos now) const;
  // From when the budget allows open_window(). Nothing unless a window is closed.
  std::optional<Nanos> window_allowed() const;
  Nanos window_opened_at() const { return window_opened_at_; }

  void attach(std::shared_ptr<const Profile> profile);
  void open_window();
  void cut_back();
  void start_timing(probes::FunctionId id);
  // Clears the breakpoints of killed tracers. It is due after each attach, and again after
  // `period`.
  void clear_leftovers(Nanos period);
  // For as long as the process makes no progress. See probes/queries.h.
  void attach_queries();
  void on_activity(Nanos time);
  // So that each launch is noted with its line.
  void follow_python(const gt_python& python);
  // Detaches, and keeps the counts. attach() can begin anew.
  void retire();

  bool busy() const { return progress_->changes > 0; }
  bool attached() const { return probes_ && progress_->attached; }
  // Whether an attach has succeeded since the last call.
  bool take_news() { return std::exchange(progress_->has_news, false); }
  const std::optional<std::string>& problem() const {
    return progress_->problem ? progress_->problem : left_out_;
  }
  const std::shared_ptr<probes::ProcessProbes>& probes() const { return probes_; }

  // The query that a thread of a stopped process keeps making in vain.
  std::optional<std::string_view> polled_by(const gt_thread_calls& thread) const;

  // Sets `calls`, `idle_ns` and `overhead`. `until` is now, or when the process ended.
  void describe(Process& process, const std::map<probes::Slot, probes::ProcessCounters>& counters,
                Nanos until) const;

 private:
  // Outlives the driver while a change is under way.
  struct Progress {
    int changes = 0;
    bool cutting = false;
    bool clearing = false;
    bool attached = false;
    bool has_news = false;
    std::optional<std::string> problem;
  };
  void change(std::function<Result<>(probes::ProcessProbes&)> step,
              std::function<void(Progress&)> done = nullptr);
  probes::CallSummary summarise(const probes::ProcessCounters& counters) const;

  int pid_;
  std::shared_ptr<probes::CallProgram> program_;
  Workers* workers_;
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::shared_ptr<probes::ProcessProbes> probes_;
  std::shared_ptr<const Profile> profile_;
  std::optional<std::string> left_out_;
  std::optional<Nanos> first_attached_;
  Nanos window_opened_at_ = 0;
  Nanos clearing_due_ = 0;
  std::optional<Nanos> queries_since_;
  gt_python python_{};
  probes::CallSummary earlier_;
};

}  // namespace gputrace::collect
