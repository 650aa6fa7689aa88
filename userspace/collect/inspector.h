#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collect/identity_reader.h"
#include "collect/thread_sampler.h"
#include "host/procfs.h"
#include "target/sense.h"

namespace gputrace::collect {

// What changes only when a process loads a library or calls exec.
struct Profile {
  host::Stat stat;
  bool orphaned = false;  // forked, by a process that is no longer its parent
  std::shared_ptr<const target::AddressSpace> space;
  probes::FoundLibraries found;
  std::vector<Library> libraries;

  target::Loaded loaded(const target::AddressSpace& now) const;
};

struct InspectionRequest {
  bool profile = false;
  bool threads = false;
  bool named_by_user = false;
  std::vector<target::Sense::Read> reads;
  std::optional<Nanos> last_progress;
  std::shared_ptr<const probes::ProcessProbes> probes;
  FinishedWork finished;
};

struct Inspection {
  bool gone = false;
  std::optional<host::Stat> zombie;
  std::optional<std::string> unreadable;
  std::shared_ptr<const Profile> profile;
  std::vector<target::Sense::Update> updates;
  std::optional<host::Identity> identity;  // where it may have changed
  std::optional<ThreadsSample> threads;
  std::optional<std::vector<Device>> devices;
  bool frozen = false;
};

// What every inspector uses.
struct InspectorTools {
  probes::Globs globs;
  Nanos stuck_after = 0;
  std::shared_ptr<stacks::ThreadLister> lister;
  std::shared_ptr<probes::CallProgram> program;  // null without probes
  std::string node_name;
};

// Looks inside one process. Any look may block, so it runs on a worker, one look at a time.
class Inspector {
 public:
  Inspector(int pid, std::shared_ptr<const InspectorTools> tools);

  Inspection inspect(const InspectionRequest& request);

 private:
  Result<> look(const InspectionRequest& request, int tid, Inspection& inspection);
  Profile read_profile(std::shared_ptr<const target::AddressSpace> space, bool named_by_user) const;

  int pid_;
  std::shared_ptr<const InspectorTools> tools_;
  std::shared_ptr<const Profile> profile_;
  std::shared_ptr<const target::AddressSpace> space_;
  IdentityReader identity_{tools_->node_name};
  ThreadSampler sampler_;
};

}  // namespace gputrace::collect
