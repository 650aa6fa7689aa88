#include "host/system.h"

#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "host/procfs.h"

namespace gputrace::host {
namespace {

utsname system_names() {
  utsname names{};
  ::uname(&names);
  return names;
}

bool cgroup_says(std::string_view mount, std::string_view group, std::string_view file,
                 std::string_view text) {
  return contains(read_file(fmt::format("/sys/fs/cgroup{}{}/{}", mount, group, file)).value_or(""),
                  text);
}

}  // namespace

std::string host_name() {
  return system_names().nodename;
}

std::string kernel_release() {
  return system_names().release;
}

Nanos boot_to_wall(Nanos since_boot) {
  return since_boot + (wall_now() - read_clock(CLOCK_BOOTTIME));
}

bool is_frozen(int pid) {
  const std::string groups = read_file(proc_path(pid, "cgroup")).value_or("");
  for (const std::string_view line : split(groups, '\n')) {
    const std::size_t path = line.find(":/");
    if (path == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(0, path);
    const std::string_view group = line.substr(path + 1);
    if (controllers == "0:" && (cgroup_says("", group, "cgroup.events", "frozen 1") ||
                                cgroup_says("/unified", group, "cgroup.events", "frozen 1"))) {
      return true;
    }
    if (controllers.ends_with(":freezer") &&
        cgroup_says("/freezer", group, "freezer.state", "FROZEN")) {
      return true;
    }
  }
  return false;
}

}  // namespace gputrace::host
