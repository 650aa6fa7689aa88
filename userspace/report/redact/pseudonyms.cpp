#include "report/redact/pseudonyms.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"

namespace gputrace::report {
namespace {

bool is_word_byte(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || static_cast<unsigned char>(c) >= 0x80;
}

std::string_view start_of(std::string_view text, std::string_view allowed) {
  return text.substr(0, text.find_first_not_of(allowed));
}

// These give nobody away, and replacing them would garble our own sentences and rules.
bool is_common_word(std::string_view name) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"a", "cuda", "default", "gpu", "gputrace", "host", "job", "localhost", "nccl", "nobody",
       "none", "nvidia", "python", "rank", "root", "torch", "user"});
  return std::ranges::find(kWords, name) != kWords.end();
}

// Job 12 must not turn "rank 12" or "#12" into a job.
bool is_small_number(std::string_view name) {
  return name.size() < 6 && start_of(name, "0123456789") == name;
}

bool introduces_job(std::string_view before) {
  constexpr auto kLeads = std::to_array<std::string_view>(
      {"job ", "Job ", "job=", "job_", "job-", "jobs ", "jobid=", "jobid ", "-j ", "slurm-"});
  return std::ranges::any_of(kLeads, [&](std::string_view lead) { return before.ends_with(lead); });
}

bool is_system_path(std::string_view path) {
  constexpr auto kKept = std::to_array<std::string_view>(
      {"/dev/", "/proc/", "/sys/", "/usr/lib/", "/usr/lib64/", "/usr/bin/", "/lib/", "/lib64/",
       "/usr/local/cuda", "/usr/local/lib/python"});
  constexpr auto kWhole = std::to_array<std::string_view>(
      {"/dev", "/proc", "/sys", "/tmp", "/metrics", "/healthz", "/v1/snapshot", "/v1/incidents",
       "/etc/default/grub", "/var/log/kern.log", "/var/log/messages", "/var/log/syslog"});
  if (path.starts_with("/dev/shm/")) return path.starts_with("/dev/shm/nccl-");
  if (path.starts_with("/proc/") && contains(path, "/root/")) return false;
  return std::ranges::find(kWhole, path) != kWhole.end() ||
         std::ranges::any_of(kKept, [&](std::string_view kept) { return path.starts_with(kept); });
}

// Where the part of `path` begins that is the same on everyone's machine.
std::size_t public_tail(std::string_view path) {
  for (const std::string_view marker : {"/site-packages/", "/dist-packages/", "/lib/python3."}) {
    if (const auto at = path.rfind(marker); at != std::string_view::npos) return at;
  }
  return std::string_view::npos;
}

std::string_view leading_path(std::string_view before, std::string_view rest) {
  const bool opens = before.empty() ||
                     contains(" \t\n\"'`([{<=,;", before.substr(before.size() - 1)) ||
                     (before.ends_with(':') && !rest.starts_with("//"));
  if (!opens || !(rest.starts_with('/') || rest.starts_with("~/"))) return {};
  std::string_view path = rest.substr(0, rest.find_first_of(" \t\n\"'`)]}>,;:"));
  while (path.ends_with('.')) path.remove_suffix(1);
  return path.size() > 1 ? path : std::string_view();
}

std::string_view leading_address(std::string_view rest) {
  std::array<unsigned char, sizeof(in6_addr)> bytes{};
  rest = rest.substr(0, INET6_ADDRSTRLEN);
  for (const auto& [family, allowed] :
       {std::pair{AF_INET, "0123456789."}, {AF_INET6, "0123456789abcdefABCDEF:"}}) {
    std::string_view address = start_of(rest, allowed);
    if (address.ends_with('.') || address.ends_with(':')) address.remove_suffix(1);
    // Anything shorter is more likely C++, as in "c10d::".
    if (address.size() < 7 || address.starts_with("127.") || address == "0.0.0.0") continue;
    if (::inet_pton(family, std::string(address).c_str(), bytes.data()) == 1) return address;
  }
  return {};
}

std::string_view leading_uuid(std::string_view rest) {
  constexpr std::size_t kLength = 36;
  const std::size_t prefix = rest.starts_with("GPU-") || rest.starts_with("MIG-") ? 4 : 0;
  const std::string_view digits = start_of(rest.substr(prefix, kLength), "0123456789abcdefABCDEF-");
  const bool shaped = digits.size() == kLength && std::ranges::count(digits, '-') == 4;
  return shaped ? rest.substr(0, prefix + kLength) : std::string_view();
}

bool introduces_serial(std::string_view before) {
  std::string lead(before.substr(before.size() - std::min<std::size_t>(before.size(), 20)));
  std::erase_if(lead, [](char c) { return !is_word_byte(c); });
  for (char& c : lead) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lead.ends_with("serial") || lead.ends_with("serialnumber");
}

}  // namespace

const std::string& Pseudonyms::number(std::string_view sort, std::string_view name) {
  Names& names = by_sort_[std::string(sort)];
  if (const auto found = names.find(name); found != names.end()) return found->second;
  return names.emplace(name, fmt::format("{}-{}", sort, names.size() + 1)).first->second;
}

const std::string& Pseudonyms::of(std::string_view sort, std::string_view name) {
  const std::string& pseudonym = number(sort, name);
  alias(name, pseudonym);
  return pseudonym;
}

void Pseudonyms::alias(std::string_view name, const std::string& pseudonym) {
  if (name.empty() || is_common_word(name) || known_.contains(name)) return;
  known_.emplace(name, pseudonym);
  known_lengths_.insert(name.size());
}

// The name of a source file or a library says where the job hung. That of a data file is private.
std::string Pseudonyms::of_file_name(std::string_view name) {
  constexpr std::size_t kLongestExtension = 12;
  if (name.empty()) return "";
  if (name.ends_with(".py") || contains(name, ".so") || name.starts_with("python")) {
    return replace_all(name, false);
  }
  const std::string_view extension = name.substr(std::min(name.rfind('.'), name.size()));
  return number("file", name) + (extension.size() <= kLongestExtension && extension != name
                                     ? replace_all(extension, false)
                                     : "");
}

std::string Pseudonyms::of_path(std::string_view path) {
  if (is_system_path(path)) return std::string(path);
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return replace_all(path, false);
  const std::size_t tail = public_tail(path);
  const std::string_view folder = path.substr(0, std::min(tail, slash));
  std::string text = folder == "/dev/shm" || folder.empty()
                         ? std::string(folder)
                         : (path.starts_with('/') ? "/" : "") + number("dir", folder);
  text += tail != std::string_view::npos ? std::string(path.substr(tail))
                                         : "/" + of_file_name(path.substr(slash + 1));
  // In a sentence, only this tells where a relative path begins or one with spaces ends.
  if (!path.starts_with('/') || contains(path, " ")) alias(path, text);
  if (tail == std::string_view::npos && !text.ends_with(base_name(path)) &&
      contains(base_name(path), ".")) {
    alias(base_name(path), std::string(base_name(text)));
  }
  return text;
}

std::optional<Pseudonyms::Match> Pseudonyms::known_name(std::string_view before,
                                                        std::string_view rest) const {
  for (const std::size_t length : known_lengths_) {
    if (length > rest.size() || (length < rest.size() && is_word_byte(rest[length]))) continue;
    const auto found = known_.find(rest.substr(0, length));
    if (found == known_.end()) continue;
    if (!is_small_number(found->first) || introduces_job(before))
      return Match{length, found->second};
  }
  return std::nullopt;
}

std::optional<Pseudonyms::Match> Pseudonyms::private_shape(std::string_view before,
                                                           std::string_view rest) {
  const auto as = [&](std::string_view sort, std::string_view name) {
    return Match{name.size(), of(sort, name)};
  };
  if (const auto uuid = leading_uuid(rest); !uuid.empty()) return as("uuid", uuid);
  if (const auto address = leading_address(rest); !address.empty()) return as("address", address);
  if (before.ends_with("://")) {
    const std::string_view host = rest.substr(0, rest.find_first_of(":/ \"'`"));
    const bool is_public = host.ends_with("nvidia.com") || host == "github.com" ||
                           host == "localhost" || host.starts_with("127.");
    if (!host.empty() && is_word_byte(host.front()) && !is_public) return as("address", host);
  }
  const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_word_byte));
  if (word.find_first_of("0123456789") != std::string_view::npos && introduces_serial(before)) {
    return as("serial", word);
  }
  return std::nullopt;
}

std::string Pseudonyms::replace_all(std::string_view text, bool with_paths) {
  std::string out;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view before = text.substr(0, at);
    const std::string_view rest = text.substr(at);
    std::optional<Match> match;
    if (before.empty() || !is_word_byte(before.back())) {
      match = known_name(before, rest);
      const std::string_view path = with_paths ? leading_path(before, rest) : std::string_view();
      if (!match && !path.empty()) match = Match{path.size(), of_path(path)};
      if (!match && is_word_byte(rest.front())) match = private_shape(before, rest);
    }
    out += match ? std::string_view(match->replacement) : rest.substr(0, 1);
    at += match ? match->length : 1;
  }
  return out;
}

std::string Pseudonyms::scrub(std::string_view text) {
  return replace_all(text, true);
}

}  // namespace gputrace::report
