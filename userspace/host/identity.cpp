#include "host/identity.h"

#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/text.h"
#include "host/mappings.h"
#include "host/procfs.h"

namespace gputrace::host {
namespace {

constexpr std::size_t kEnvironLimit = 8 << 20;
constexpr std::size_t kPasswdLimit = 16 << 20;
constexpr std::size_t kValueLimit = 1024;  // holds 16 GPU UUIDs

// Exact names, never prefixes: plug-ins keep credentials under NCCL_ and SLURM_ too.
constexpr auto kRecordedVariables = std::to_array<std::string_view>({
    // clang-format off
    "RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR",
    "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
    "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_PROCID",
    "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_JOB_NODELIST",
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_MCA_ess_base_jobid",
    "PMIX_RANK", "PMIX_NAMESPACE", "PMI_RANK", "PMI_SIZE", "PMI_JOBID",
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING",
    "NCCL_ALGO", "NCCL_PROTO", "NCCL_DEBUG", "NCCL_NET", "NCCL_NET_GDR_LEVEL", "NCCL_HOSTID",
    "NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_IB_HCA",
    "NCCL_IB_TIMEOUT", "NCCL_SOCKET_IFNAME", "NCCL_NVLS_ENABLE", "NCCL_CUMEM_ENABLE",
    "NCCL_COMM_BLOCKING", "NCCL_LAUNCH_MODE", "NCCL_LAUNCH_ORDER_IMPLICIT", "NCCL_LL_THRESHOLD",
    "NCCL_MULTI_RANK_GPU_ENABLE", "NCCL_RAS_ENABLE",
    "TORCH_NCCL_BLOCKING_WAIT", "TORCH_NCCL_ASYNC_ERROR_HANDLING",
    // clang-format on
});

struct RankVariables {
  std::string_view rank;
  std::string_view size;
};

// Innermost first: torchrun runs under mpirun, which runs under Slurm, and never the reverse.
constexpr auto kLaunchers = std::to_array<RankVariables>({
    {"RANK", "WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE"},
    {"PMIX_RANK", "SLURM_NTASKS"},
    {"SLURM_PROCID", "SLURM_NTASKS"},
});

class Variables {
 public:
  explicit Variables(std::string_view text) {
    for (const std::string_view entry : split(text, '\0')) {
      const std::size_t equals = entry.find('=');
      if (equals == std::string_view::npos || entry.size() - equals - 1 > kValueLimit) continue;
      // The first of a name wins, as with getenv.
      values_.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }

  bool has(std::string_view name) const { return values_.contains(name); }
  std::string_view operator[](std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::string_view() : found->second;
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

void find_rank(const Variables& variables, Identity& identity) {
  for (const RankVariables& launcher : kLaunchers) {
    const auto rank = parse_number<int>(variables[launcher.rank]);
    const auto size = parse_number<int>(variables[launcher.size]);
    if (!rank || *rank < 0) continue;
    // Slurm's only task is a batch script, which may start any number of ranks itself.
    if (launcher.size == "SLURM_NTASKS" && size == 1) continue;
    identity.rank = rank;
    if (size > rank) identity.world_size = size;
    return;
  }
}

// ".../slurm/uid_1000/job_123/step_0", or ".../slurmstepd.scope/job_123/step_0" with cgroup v2.
std::string_view slurm_job_of(std::string_view cgroup) {
  for (const std::string_view line : split(cgroup, '\n')) {
    if (!contains(line, "slurm")) continue;
    for (const std::string_view part : split(line, '/')) {
      if (part.starts_with("job_") && parse_number<unsigned>(part.substr(4))) return part.substr(4);
    }
  }
  return {};
}

bool names_own_host(std::string_view address) {
  return address == "localhost" || address == "::1" || address == "0.0.0.0" ||
         address.starts_with("127.");
}

std::vector<std::string> find_job_ids(const Variables& variables, std::string_view cgroup,
                                      std::string_view host_name) {
  std::vector<std::string> ids;
  const auto add = [&](std::string_view id) {
    std::string text = valid_utf8(id);
    if (!id.empty() && std::find(ids.begin(), ids.end(), text) == ids.end()) {
      ids.push_back(std::move(text));
    }
  };
  const auto add_pair = [&](std::string_view first, char separator, std::string_view second) {
    if (!first.empty() && !second.empty()) add(fmt::format("{}{}{}", first, separator, second));
  };
  // Without --rdzv-id, torchrun gives every job the same one.
  if (variables["TORCHELASTIC_RUN_ID"] != "none") add(variables["TORCHELASTIC_RUN_ID"]);
  add(variables["SLURM_JOB_ID"]);
  add(variables["SLURM_JOBID"]);
  add(slurm_job_of(cgroup));
  add_pair(variables["SLURM_JOB_ID"], '.', variables["SLURM_STEP_ID"]);
  add_pair(variables["SLURM_ARRAY_JOB_ID"], '_', variables["SLURM_ARRAY_TASK_ID"]);
  add(variables["PMIX_NAMESPACE"]);
  add(variables["OMPI_MCA_ess_base_jobid"]);
  add(variables["PMI_JOBID"]);
  // Unrelated jobs on every host, and in every container, meet at 127.0.0.1:29500.
  if (names_own_host(variables["MASTER_ADDR"])) {
    add_pair(variables["HOSTNAME"].empty() ? host_name : variables["HOSTNAME"], ':',
             variables["MASTER_PORT"]);
  }
  add_pair(variables["MASTER_ADDR"], ':', variables["MASTER_PORT"]);
  return ids;
}

bool is_kubernetes_name(std::string_view name) {
  return !name.empty() && name.size() <= 253 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-.") == std::string_view::npos;
}

// The kubelet keeps a folder NAMESPACE_NAME_UID for each pod, and the cgroup's path holds the UID.
// This is right even with hostNetwork, where a pod has its node's host name.
std::optional<std::string> pod_from_kubelet(std::string_view cgroup, const std::string& pod_logs) {
  std::string path(cgroup);
  std::replace(path.begin(), path.end(), '_', '-');  // systemd's spelling of the UID
  for (const std::string& folder : list_folder(pod_logs).value_or(std::vector<std::string>())) {
    const auto parts = split(folder, '_');
    if (parts.size() == 3 && contains(path, fmt::format("pod{}", parts[2]))) {
      return fmt::format("{}/{}", parts[0], parts[1]);
    }
  }
  return std::nullopt;
}

std::string read_in_root(int root, const std::string& folder, const std::string& name) {
  return open_public_file(root, folder, name)
      .and_then([](const UniqueFd& file) { return read_all(file.get(), 4096); })
      .value_or("");
}

std::string pod_namespace(const Variables& variables, int root) {
  const std::string mounted =
      read_in_root(root, "/var/run/secrets/kubernetes.io/serviceaccount", "namespace");
  if (!mounted.empty()) return std::string(trim(mounted));
  if (variables.has("POD_NAMESPACE")) return std::string(variables["POD_NAMESPACE"]);
  const std::string resolver = read_in_root(root, "/etc", "resolv.conf");
  for (const std::string_view line : split(resolver, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() > 1 && words[0] == "search" && contains(words[1], ".svc.")) {
      return std::string(words[1].substr(0, words[1].find('.')));
    }
  }
  return {};
}

std::string read_variables(int pid) {
  std::string text = read_file(proc_path(pid, "environ"), kEnvironLimit).value_or("");
  if (!text.empty()) return text;
  // The main thread may have exited, and then only the others lead to the memory.
  const std::vector<int> tids = list_tids(pid);
  if (tids.size() < 2) return text;
  const int other = tids.back() == pid ? tids.front() : tids.back();
  return read_file(task_path(pid, other, "environ"), kEnvironLimit).value_or("");
}

// Not getpwuid: a static binary has no NSS, and a directory server can hang.
std::optional<std::string> read_user(int pid) {
  const std::string status = read_file(proc_path(pid, "status")).value_or("");
  const auto uids = split(find_field(status, "Uid").value_or(""), '\t');
  if (uids.empty()) return std::nullopt;
  return find_user(read_file("/etc/passwd", kPasswdLimit).value_or(""), uids[0])
      .value_or(std::string(uids[0]));
}

}  // namespace

Identity parse_identity(std::string_view variables, std::string_view cgroup,
                        std::string_view host_name) {
  const Variables values(variables);
  Identity identity;
  for (const std::string_view name : kRecordedVariables) {
    if (values.has(name)) identity.environment.emplace(name, valid_utf8(values[name]));
  }
  find_rank(values, identity);
  identity.job_ids = find_job_ids(values, cgroup, host_name);
  if (!identity.job_ids.empty()) identity.job = identity.job_ids.front();
  return identity;
}

std::optional<std::string> find_pod(std::string_view variables, std::string_view cgroup, int root,
                                    const std::string& pod_logs) {
  const Variables values(variables);
  if (!values.has("KUBERNETES_SERVICE_HOST") && !values.has("POD_NAMESPACE") &&
      !contains(cgroup, "pod")) {
    return std::nullopt;
  }
  if (auto pod = pod_from_kubelet(cgroup, pod_logs)) return pod;
  const std::string space = pod_namespace(values, root);
  std::string name(values.has("POD_NAME") ? values["POD_NAME"] : values["HOSTNAME"]);
  if (name.empty()) name = std::string(trim(read_in_root(root, "/etc", "hostname")));
  if (!is_kubernetes_name(space) || !is_kubernetes_name(name)) return std::nullopt;
  return fmt::format("{}/{}", space, name);
}

std::optional<std::string> find_user(std::string_view passwd, std::string_view uid) {
  for (const std::string_view line : split(passwd, '\n')) {
    const std::size_t name_end = line.find(':');
    const std::size_t password_end = line.find(':', name_end + 1);
    if (password_end == std::string_view::npos) continue;
    const std::string_view rest = line.substr(password_end + 1);
    if (rest.substr(0, rest.find(':')) == uid) return valid_utf8(line.substr(0, name_end));
  }
  return std::nullopt;
}

Identity read_identity(int pid) {
  const std::string variables = read_variables(pid);
  const std::string cgroup = read_file(proc_path(pid, "cgroup")).value_or("");
  utsname system{};
  ::uname(&system);
  Identity identity = parse_identity(variables, cgroup, system.nodename);
  const auto root = open_root(pid);
  identity.pod = find_pod(variables, cgroup, root ? root->get() : -1, "/var/log/pods");
  identity.user = read_user(pid);
  return identity;
}

bool is_job(const Identity& identity, std::string_view id) {
  return identity.job == id ||
         std::find(identity.job_ids.begin(), identity.job_ids.end(), id) != identity.job_ids.end();
}

}  // namespace gputrace::host
