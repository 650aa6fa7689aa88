#include "fleet/agent/incident_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/file.h"

namespace gputrace::fleet {
namespace {

constexpr std::size_t kMostServedFiles = 32;
constexpr std::uint64_t kMostServedBytes = 8 << 20;  // but always the newest of each kind

}  // namespace

Result<IncidentStore> IncidentStore::open(const std::string& folder, std::uint64_t most_bytes) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) ::chmod(folder.c_str(), S_IRWXU);
  UniqueFd fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd || ::access(folder.c_str(), W_OK | X_OK) != 0) {
    return fail("cannot keep incidents in {}: {}; choose another --state-dir", folder,
                (error ? error : std::error_code(errno, std::generic_category())).message());
  }
  if (::flock(fd.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return fail("another agent keeps its incidents in {}; stop it, or choose another --state-dir",
                folder);
  }
  // What write_file_atomically leaves when it is killed.
  for (const std::string& name : list_folder(folder).value_or(std::vector<std::string>())) {
    if (name.starts_with(".gputrace-") && name.size() == 16) ::unlinkat(fd.get(), name.c_str(), 0);
  }
  return IncidentStore(std::filesystem::canonical(folder, error).string(), std::move(fd),
                       most_bytes);
}

std::optional<IncidentStore::File> IncidentStore::describe(const std::string& name) const {
  const auto parts = IncidentName::parse(name);
  struct stat status{};
  if (!parts || ::fstatat(fd_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
      !S_ISREG(status.st_mode)) {
    return std::nullopt;
  }
  return File{*parts, static_cast<std::uint64_t>(status.st_size),
              status.st_mtim.tv_sec * kSecond + status.st_mtim.tv_nsec};
}

std::vector<IncidentStore::File> IncidentStore::list() const {
  std::vector<File> files;
  for (const std::string& name : list_folder(folder_).value_or(std::vector<std::string>())) {
    if (auto file = describe(name)) files.push_back(std::move(*file));
  }
  std::ranges::reverse(files);
  return files;
}

Result<std::string> IncidentStore::save(const Incident& incident, std::string_view document) {
  const File file{IncidentName::of(incident), document.size()};
  std::string path = folder_ + "/" + file.file_name();
  if (const auto written = write_file_atomically(path, document); !written)
    return propagate(written);
  prune(file);
  return path;
}

void IncidentStore::prune(const File& kept) {
  struct Pile {
    std::vector<File> files;  // newest first
    std::uint64_t bytes = 0;
  };
  std::map<IncidentKind, Pile> piles;
  std::uint64_t bytes = kept.bytes;
  std::size_t count = 1;
  std::size_t pauses = 1;
  for (File& file : list()) {
    if (file.file_name() == kept.file_name()) continue;
    const bool old_pause = file.job == kept.job && file.kind == IncidentKind::pause &&
                           kept.kind == IncidentKind::pause && ++pauses > kPausesKept;
    if (old_pause || (file.job == kept.job && file.stamp == kept.stamp)) {
      ::unlinkat(fd_.get(), file.file_name().c_str(), 0);
      continue;
    }
    bytes += file.bytes;
    ++count;
    piles[file.kind].bytes += file.bytes;
    piles[file.kind].files.push_back(std::move(file));
  }
  // The kind that takes most room gives way, so that a crash loop cannot wipe out a stall.
  while (count > 1 && (bytes > most_bytes_ || count > kMostFiles)) {
    Pile& largest = std::ranges::max_element(piles, {}, [&](const auto& entry) {
                      const std::size_t files = entry.second.files.size();
                      return std::pair(bytes > most_bytes_ ? entry.second.bytes : 0, files);
                    })->second;
    const File& oldest = largest.files.back();
    ::unlinkat(fd_.get(), oldest.file_name().c_str(), 0);
    bytes -= oldest.bytes;
    largest.bytes -= oldest.bytes;
    largest.files.pop_back();
    --count;
  }
}

std::string IncidentStore::read_recent(Nanos oldest, std::string_view job) const {
  std::vector<File> files = list();
  std::erase_if(files, [&](const File& file) { return file.saved_ns < oldest; });
  const auto of_job = [name = IncidentName::of({.job = std::string(job)}).job](const File& file) {
    return file.job == name;
  };
  if (!job.empty() && std::ranges::any_of(files, of_job)) std::erase_if(files, std::not_fn(of_job));
  // The newest of each kind goes first, for the same reason that pruning goes by kind.
  std::map<IncidentKind, std::size_t> seen;
  std::multimap<std::size_t, const File*> by_turn;
  for (const File& file : files) by_turn.emplace(seen[file.kind]++, &file);
  std::string documents;
  std::size_t served = 0;
  for (const auto& [turn, file] : by_turn) {
    if (turn > 0 &&
        (served >= kMostServedFiles || documents.size() + file->bytes > kMostServedBytes))
      break;
    const std::string text = read_file(folder_ + "/" + file->file_name(), file->bytes).value_or("");
    // One that somebody cut short would spoil the rest.
    if (!text.ends_with("}\n")) continue;
    documents += text;
    ++served;
  }
  return documents;
}

}  // namespace gputrace::fleet
