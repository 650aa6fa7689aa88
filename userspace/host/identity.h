#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gputrace::host {

// Who started a process, as far as its launcher left word. The process can forge all but `user`.
struct Identity {
  std::optional<std::string> job;   // the same on every host of the job
  std::optional<std::string> pod;   // "namespace/name"
  std::optional<std::string> user;  // a name, or the number where /etc/passwd has none
  // The innermost launcher's. Children inherit it, so several processes can claim one rank.
  std::optional<int> rank;
  std::optional<int> world_size;
  std::map<std::string, std::string> environment;  // only variables on the allow-list
  std::vector<std::string> job_ids;                // every name of the job, `job` first
};

// May block for as long as the process or its file system does.
Identity read_identity(int pid);

bool is_job(const Identity& identity, std::string_view id);

// The part of read_identity that needs no file: from the text of /proc/PID/environ and cgroup.
Identity parse_identity(std::string_view variables, std::string_view cgroup,
                        std::string_view host_name);

// `root` is the process's root folder, and `pod_logs` the kubelet's /var/log/pods.
std::optional<std::string> find_pod(std::string_view variables, std::string_view cgroup, int root,
                                    const std::string& pod_logs);

std::optional<std::string> find_user(std::string_view passwd, std::string_view uid);

}  // namespace gputrace::host
