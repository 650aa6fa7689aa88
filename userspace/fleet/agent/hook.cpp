#include "fleet/agent/hook.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/handle.h"
#include "fleet/agent/log.h"

namespace gputrace::fleet {
namespace {

// In a process group of its own, so that all that it starts can be killed, and with none of our
// descriptors or signal settings.
Result<int> spawn_hook(std::string program, std::string argument,
                       std::vector<std::string> variables) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> actions_owner(
      &actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const Handle<posix_spawnattr_t, posix_spawnattr_destroy> attributes_owner(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& variable : variables) environment.push_back(variable.data());
  for (char** variable = environ; *variable != nullptr; ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);
  const std::array<char*, 3> arguments{program.data(), argument.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(),
                                environment.data());
  if (error != 0) return fail_errno(error, "cannot start it");
  return pid;
}

}  // namespace

Result<> Hook::check(const std::string& program) {
  struct stat status{};
  if (::stat(program.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
      ::access(program.c_str(), X_OK) == 0) {
    return {};
  }
  return fail(
      "cannot run '{}'; give --on-incident the path of a program or script, without arguments",
      program);
}

void Hook::complain(const std::string& problem) const {
  log_event(Severity::warning, "hook_failed", {{"program", program_}, {"error", problem}});
}

void Hook::run(const Incident& incident, const std::string& path) {
  if (program_.empty()) return;
  if (runs_.size() >= kMostRunning)
    return complain("too many are still running; not run for " + path);
  const auto pid = spawn_hook(program_, path,
                              {fmt::format("GPUTRACE_INCIDENT_KIND={}", to_string(incident.kind)),
                               "GPUTRACE_INCIDENT_JOB=" + incident.job});
  if (!pid) return complain(pid.error().message);
  runs_.push_back({*pid, monotonic_now() + kTimeLimit});
}

void Hook::reap(Nanos now) {
  std::erase_if(runs_, [&](const Run& run) {
    int status = 0;
    if (::waitpid(run.pid, &status, WNOHANG) == 0) {
      if (now > run.deadline) ::kill(-run.pid, SIGKILL);
      return false;
    }
    if (WIFSIGNALED(status)) {
      complain(now > run.deadline ? "it ran past its time limit"
                                  : fmt::format("signal {}", WTERMSIG(status)));
    } else if (WEXITSTATUS(status) != 0) {
      complain(fmt::format("exit status {}", WEXITSTATUS(status)));
    }
    return true;
  });
}

}  // namespace gputrace::fleet
