#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "base/handle.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace gputrace {
namespace {

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::optional<unsigned> sudo_id(const char* variable) {
  const char* value = std::getenv(variable);
  return parse_number<unsigned>(value != nullptr ? value : "");
}

bool is_ours(const struct stat& status) {
  return status.st_uid == 0 || status.st_uid == ::geteuid() || status.st_uid == sudo_id("SUDO_UID");
}

// Renaming over these would replace the device or the link to it, not write to it. A pipe or a link
// that another user has planted is none: it would hand them the report, or hold us for ever.
bool is_stream(const std::string& path) {
  if (path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
      path.starts_with("/proc/self/fd/")) {
    return true;
  }
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return false;
  if (S_ISLNK(status.st_mode) && (!is_ours(status) || ::stat(path.c_str(), &status) != 0)) {
    return false;
  }
  return S_ISCHR(status.st_mode) || (S_ISFIFO(status.st_mode) && is_ours(status));
}

// Under sudo, a report in the user's own folder or in /tmp is theirs to open and send on.
void give_to_sudo_user(int file, const std::string& folder) {
  const auto user = sudo_id("SUDO_UID");
  struct stat status{};
  if (user && ::stat(folder.c_str(), &status) == 0 &&
      (status.st_uid == *user || (status.st_mode & S_ISVTX) != 0)) {
    std::ignore = ::fchown(file, *user, sudo_id("SUDO_GID").value_or(-1));
  }
}

Failure cannot_write(int code, const std::string& path) {
  return fail_errno(code, "cannot write {}", path);
}

}  // namespace

Result<std::string> read_all(int fd, std::size_t limit) {
  std::string data;
  std::array<char, 16384> chunk;
  while (data.size() < limit) {
    const ssize_t got = ::read(fd, chunk.data(), std::min(chunk.size(), limit - data.size()));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return fail_errno(errno, "read failed");
    if (got > 0) data.append(chunk.data(), got);
  }
  return data;
}

Result<std::string> read_file(const std::string& path, std::size_t limit) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!fd) return fail_errno(errno, "cannot read {}", path);
  auto data = read_all(fd.get(), limit);
  if (!data) return fail_errno(data.error().code, "cannot read {}", path);
  return data;
}

Result<std::string> read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
  if (length < 0) return fail_errno(errno, "cannot read the link {}", path);
  return std::string(target.data(), length);
}

Result<std::vector<std::string>> list_folder(const std::string& path) {
  const Handle<DIR, ::closedir> folder(::opendir(path.c_str()));
  if (!folder) return fail_errno(errno, "cannot list {}", path);
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

Result<> write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = ::write(fd, data.data(), data.size());
    if (written < 0 && errno != EINTR) return fail_errno(errno, "write failed");
    if (written > 0) data.remove_prefix(written);
  }
  return {};
}

Result<> write_file_atomically(const std::string& path, std::string_view data) {
  if (is_stream(path)) {
    const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY));
    if (!fd || !write_all(fd.get(), data)) return cannot_write(errno, path);
    return {};
  }
  const std::string folder = folder_of(path);
  std::string temporary = folder + ".gputrace-XXXXXX";
  const UniqueFd fd(::mkostemp(temporary.data(), O_CLOEXEC));
  if (!fd) return cannot_write(errno, path);
  give_to_sudo_user(fd.get(), folder);
  if (!write_all(fd.get(), data) || ::fsync(fd.get()) != 0 ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    const int code = errno;
    ::unlink(temporary.c_str());
    return cannot_write(code, path);
  }
  // The new name survives a power cut only once its folder is on disk.
  const UniqueFd parent(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (parent) ::fsync(parent.get());
  return {};
}

Result<> check_writable(const std::string& path) {
  if (is_stream(path)) return {};
  struct stat status{};
  if (base_name(path).empty() || (::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode))) {
    return cannot_write(EISDIR, path);
  }
  if (::access(folder_of(path).c_str(), W_OK | X_OK) != 0) return cannot_write(errno, path);
  return {};
}

}  // namespace gputrace
