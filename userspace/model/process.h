#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/calls.h"
#include "model/communicator.h"
#include "model/launch.h"
#include "model/process_group.h"
#include "model/remains.h"
#include "model/steps.h"
#include "model/thread.h"

namespace gputrace {

// A `worker` is a child of a rank that does no GPU work of its own, such as a data loader. It has
// no rank and no communicators, whatever it inherited. `other` is a launcher or a shell.
enum class Role { unknown, rank, worker, other };
constexpr auto enum_names(Role /*tag*/) {
  return std::to_array<std::string_view>({"unknown", "rank", "worker", "other"});
}

enum class ProcessState { unknown, running, stopped, frozen, exited };
constexpr auto enum_names(ProcessState /*tag*/) {
  return std::to_array<std::string_view>({"unknown", "running", "stopped", "frozen", "exited"});
}

struct Library {
  std::string kind;  // "cuda", "nccl" or "python"
  std::string path;
  std::optional<std::string> version;  // "2.28.9"

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(kind);
    GPUTRACE_FIELD(path);
    GPUTRACE_FIELD(version);
  }
};

struct Exit {
  std::optional<Nanos> time_ns;  // null where it had ended before we came
  std::optional<int> status;
  std::optional<std::string> signal;  // "SIGKILL"

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(time_ns);
    GPUTRACE_FIELD(status);
    GPUTRACE_FIELD(signal);
  }
};

// The first signal of a crash, even if a handler then raised another.
struct Fault {
  std::string signal;
  int tid = 0;
  std::string thread_name;
  Nanos time_ns = 0;
  std::optional<std::string> address;
  NativeStack native_stack;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(signal);
    GPUTRACE_FIELD(tid);
    GPUTRACE_FIELD(thread_name);
    GPUTRACE_FIELD(time_ns);
    GPUTRACE_FIELD(address);
    GPUTRACE_FIELD(native_stack);
  }
};

struct Device {
  std::optional<Gpu> gpu;
  std::optional<std::string> pci;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(gpu);
    GPUTRACE_FIELD(pci);
  }
};

struct Process {
  int pid = 0;
  std::optional<int> parent_pid;  // for a worker, the rank that it works for
  std::string name;
  std::optional<std::string> user;
  std::optional<Nanos> start_time_ns;
  Open<Role> role = Role::rank;
  Open<ProcessState> state = ProcessState::running;
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<std::string> job;    // the same on every host of the job, and no other job's
  std::vector<std::string> job_ids;  // every id that the job has, `job` first; others may share one
  std::optional<std::string> slurm_job;  // the allocation that it runs in
  // Tells apart the steps and torchruns of one allocation. Null outside Slurm, or where unknown.
  std::optional<std::string> run;
  std::optional<std::string> pod;         // "namespace/name"
  std::optional<std::string> rendezvous;  // where a launcher meets its other nodes: "host:port"
  std::map<std::string, std::string> environment;  // only variables on the allow-list
  std::vector<Library> libraries;
  std::vector<Device> devices;            // the GPUs that it has open
  std::optional<std::string> unreadable;  // why we could not look inside it
  std::optional<Nanos> observed_ns;       // for how long we watched it
  // Since it was last seen to launch, copy or wait anew. Equal to `observed_ns` if it never was.
  // Null without probes.
  std::optional<Nanos> idle_ns;
  // The last few seconds, over which `io_bytes` and its threads' activity were measured.
  std::optional<Nanos> recent_ns;
  std::optional<std::uint64_t> io_bytes;  // read and written, pipes and sockets included
  std::optional<Exit> exit;
  std::optional<Fault> fault;
  std::optional<double> overhead;  // estimated: probe hits times their cost, over `observed_ns`
  std::vector<CallStats> calls;
  std::vector<PastCall> failed_calls;    // the first of each function and error
  std::vector<PastCall> returned_calls;  // the latest that were stuck and returned after all
  std::vector<PastCall> timeline;        // the latest calls; kept only for --perfetto
  std::vector<Communicator> communicators;
  std::vector<ProcessGroup> process_groups;  // PyTorch's
  std::vector<Thread> threads;
  // Set where it was read from a dump or a log. Its `pid` is 0 if those do not give it.
  std::optional<Remains> remains;
  std::optional<Steps> steps;             // null unless it is a rank that was watched
  std::optional<QueuePairs> queue_pairs;  // read only once it stands still, or a port fails
  std::optional<Launches> launches;       // only once it has stopped launching

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(pid);
    GPUTRACE_FIELD(parent_pid);
    GPUTRACE_FIELD(name);
    GPUTRACE_FIELD(user);
    GPUTRACE_FIELD(start_time_ns);
    GPUTRACE_FIELD(role);
    GPUTRACE_FIELD(state);
    GPUTRACE_FIELD(rank);
    GPUTRACE_FIELD(world_size);
    GPUTRACE_FIELD(job);
    GPUTRACE_FIELD(job_ids);
    GPUTRACE_FIELD(slurm_job);
    GPUTRACE_FIELD(run);
    GPUTRACE_FIELD(pod);
    GPUTRACE_FIELD(rendezvous);
    GPUTRACE_FIELD(environment);
    GPUTRACE_FIELD(libraries);
    GPUTRACE_FIELD(devices);
    GPUTRACE_FIELD(unreadable);
    GPUTRACE_FIELD(observed_ns);
    GPUTRACE_FIELD(idle_ns);
    GPUTRACE_FIELD(recent_ns);
    GPUTRACE_FIELD(io_bytes);
    GPUTRACE_FIELD(exit);
    GPUTRACE_FIELD(fault);
    GPUTRACE_FIELD(overhead);
    GPUTRACE_FIELD(calls);
    GPUTRACE_FIELD(failed_calls);
    GPUTRACE_FIELD(returned_calls);
    GPUTRACE_FIELD(timeline);
    GPUTRACE_FIELD(communicators);
    GPUTRACE_FIELD(process_groups);
    GPUTRACE_FIELD(threads);
    GPUTRACE_FIELD(remains);
    GPUTRACE_FIELD(steps);
    GPUTRACE_FIELD(queue_pairs);
    GPUTRACE_FIELD(launches);
  }
};

const Thread* find_thread(const Process& process, std::optional<int> tid);
// Or, once that has ended, the first that is left. Null without any.
const Thread* main_thread(const Process& process);

}  // namespace gputrace
