#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "model/call_event.h"
#include "probes/gates.h"
#include "probes/libraries.h"
#include "probes/links.h"

namespace gputrace::probes {

// The probes of one process. Each is permanent, or else sampled: attached only during a window,
// which stays open until a thread has spent its budget. A hung job spends nothing, so it is watched
// in full.
class ProcessProbes {
 public:
  static Result<std::shared_ptr<ProcessProbes>> create(std::shared_ptr<CallProgram> program,
                                                       Tracee tracee);
  // Detaches.
  ~ProcessProbes();

  // These wait for the kernel, possibly for ever. They run one at a time.

  // Does nothing for a library that it already has.
  Result<> attach(const TracedLibrary& library);
  // Detaches what has overspent: the queries, or the window. Moves to the window the permanent
  // probes that cost too much.
  Result<> cut_back();
  Result<> open_window();
  // Attaches the exit probes that waited for a first entry.
  Result<> start_timing(FunctionId id);
  // See queries.h.
  Result<> attach_queries();
  Result<> detach_queries();
  // For good: the others do nothing afterwards.
  void detach();

  // Waits like those, but beside them. See leftovers.h.
  Result<> clear_leftovers(const target::AddressSpace& space, Nanos rest);

  // These never block.

  Slot slot() const { return slot_; }
  const Tracee& tracee() const { return tracee_; }
  const Gates& gates() const { return gates_; }
  std::optional<FunctionId> id_of(const PlannedFunction& function) const;
  // When the budget allows the window to open again; null while it is open.
  std::optional<Nanos> window_due() const;
  // The same for the queries, and since when they have been detached.
  std::optional<Nanos> queries_due() const;
  std::optional<Nanos> queries_detached_at() const;
  std::uint64_t lost_events() const;

 private:
  struct Probe {
    std::size_t library = 0;
    const PlannedFunction* function = nullptr;
    FunctionId id = 0;
    ProbeKind part = ProbeKind::entry;
    gt_trap trap = GT_TRAP_EMULATED;
    bool deferred = false;
    std::optional<Nanos> sampled_since;
    Nanos charged_before = 0;

    std::span<const std::uint64_t> addresses() const;
  };
  // Probes that can be detached only together.
  struct LinkGroup {
    std::uint16_t link = 0;
    std::vector<std::size_t> probes;
    std::vector<Link> links;
  };
  using Filter = std::function<bool(const Probe&)>;

  ProcessProbes(std::shared_ptr<CallProgram> program, Tracee tracee, Slot slot);
  void add_probes(const PlannedFunction& function, FunctionId id, Api api, int copy);
  void set_launch_counter(int copy, const LaunchCounter& counter);
  std::vector<std::size_t> select(const Filter& filter) const;
  Result<> install(const std::vector<std::size_t>& probes, std::list<LinkGroup>& into);
  Result<LinkGroup> attach_group(std::vector<std::size_t> probes);
  void remove(std::list<LinkGroup>& link_groups);
  void remove_queries();
  void put_busiest_first();
  std::vector<std::size_t> too_expensive();
  Result<> stop_holding_sampled();

  std::shared_ptr<CallProgram> program_;
  Tracee tracee_;
  Slot slot_;
  Gates gates_;

  std::mutex changing_;
  bool detached_ = false;
  std::vector<TracedLibrary> libraries_;
  std::vector<Probe> probes_;
  std::list<LinkGroup> permanent_;
  std::list<LinkGroup> window_;
  std::uint16_t last_link_ = 0;
  Nanos counted_at_;
  int unexplained_alarms_ = 0;
  std::atomic<bool> window_closed_ = false;
  std::vector<Link> queries_;
  std::atomic<bool> has_queries_ = false;
  std::atomic<Nanos> queries_detached_at_ = 0;

  mutable std::mutex ids_mutex_;
  std::map<const PlannedFunction*, FunctionId> ids_;
};

}  // namespace gputrace::probes
