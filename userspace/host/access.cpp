#include "host/access.h"

#include <linux/capability.h>
#include <unistd.h>

#include "base/file.h"
#include "base/privilege.h"
#include "base/text.h"
#include "host/mappings.h"
#include "host/memory.h"
#include "host/procfs.h"

namespace gputrace::host {
namespace {

bool may_read_anyone() {
  const std::string status = read_file("/proc/self/status").value_or("");
  const auto effective = parse_number<std::uint64_t>(find_field(status, "CapEff").value_or(""), 16);
  return (effective.value_or(0) >> CAP_SYS_PTRACE & 1) != 0;
}

std::optional<unsigned> owner_of(int pid) {
  const std::string status = read_file(proc_path(pid, "status")).value_or("");
  const std::string_view ids = find_field(status, "Uid").value_or("");
  return parse_number<unsigned>(ids.substr(0, ids.find('\t')));
}

// See Linux's Documentation/admin-guide/LSM/Yama.rst.
int yama_scope() {
  const std::string text = read_file("/proc/sys/kernel/yama/ptrace_scope").value_or("");
  return parse_number<int>(trim(text)).value_or(0);
}

}  // namespace

std::string why_refused(int pid) {
  const char own = 0;
  if (!ProcessMemory(::getpid()).read<char>(reinterpret_cast<std::uintptr_t>(&own))) {
    return "a seccomp filter forbids process_vm_readv; give the container CAP_SYS_PTRACE";
  }
  const std::string_view as_root =
      ::geteuid() == 0 ? "give the container CAP_SYS_PTRACE" : "run with sudo";
  const bool privileged = may_read_anyone();
  if (const auto owner = owner_of(pid); !privileged && owner && *owner != ::getuid()) {
    return fmt::format("it belongs to uid {}; run gputrace as that user, or {}", *owner, as_root);
  }
  // Yama guards a process's memory, but not the list of its mappings.
  const int scope = read_mappings(pid) ? yama_scope() : 0;
  if (scope >= 3) {
    return "Yama lets nobody read a process's memory (kernel.yama.ptrace_scope is 3); only a "
           "reboot with a lower setting changes that";
  }
  if (privileged) {
    return "the kernel refuses even root; a security module or a user namespace confines gputrace";
  }
  if (scope == 2) {
    return fmt::format(
        "Yama lets only root read a process's memory (kernel.yama.ptrace_scope is 2); {}", as_root);
  }
  if (scope == 1) {
    return fmt::format(
        "{} (kernel.yama.ptrace_scope is 1); start the job as `gputrace run -- COMMAND`, or {}",
        kNeedsAncestor, as_root);
  }
  return fmt::format(
      "it has another group or more privileges than gputrace, or is not dumpable; {}", as_root);
}

std::optional<std::string> other_users_problem() {
  return may_read_anyone() ? std::nullopt : std::optional(needs_root("CAP_SYS_PTRACE"));
}

}  // namespace gputrace::host
