#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "fleet/agent/incident.h"

namespace gputrace::fleet {

// The folder of incidents. It touches no file that is not named as one.
class IncidentStore {
 public:
  static constexpr std::size_t kMostFiles = 1000;
  static constexpr std::size_t kPausesKept = 3;  // of each job

  // Makes the folder if need be, and locks it against a second agent.
  static Result<IncidentStore> open(const std::string& folder, std::uint64_t most_bytes);

  // Replaces an earlier save of the same incident, and gives the path. Older files make room only
  // once the new one is on disk, so a failure loses none.
  Result<std::string> save(const Incident& incident, std::string_view document);

  // The newest documents saved since `oldest`, one a line: those of `job`, if any has that id.
  std::string read_recent(Nanos oldest, std::string_view job) const;

 private:
  struct File : IncidentName {
    std::uint64_t bytes = 0;
    Nanos saved_ns = 0;
  };

  IncidentStore(std::string folder, UniqueFd fd, std::uint64_t most_bytes)
      : folder_(std::move(folder)), fd_(std::move(fd)), most_bytes_(most_bytes) {}

  std::optional<File> describe(const std::string& name) const;
  std::vector<File> list() const;  // newest first
  void prune(const File& kept);

  std::string folder_;
  UniqueFd fd_;
  std::uint64_t most_bytes_;
};

}  // namespace gputrace::fleet
