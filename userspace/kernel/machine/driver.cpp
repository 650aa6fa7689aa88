#include "kernel/machine/driver.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "host/procfs.h"

namespace gputrace::kernel {
namespace {

// Runs between fork and exit in a process with threads, so it makes system calls only. It must not
// keep our probes or our output open.
[[noreturn]] void copy_files_and_exit(const std::vector<std::string>& paths, int pipe) {
  ::dup2(pipe, 0);
  ::closefrom(1);
  std::array<char, 4096> buffer{};
  for (const std::string& path : paths) {
    const int file = ::open(path.c_str(), O_RDONLY);
    const ssize_t size = std::max<ssize_t>(::read(file, buffer.data(), buffer.size() - 1), 0);
    buffer[size] = '\0';
    if (::write(0, buffer.data(), size + 1) < 0) break;
    ::close(file);
  }
  ::_exit(0);
}

// The texts of as many of the files as answer in time, each followed by a zero.
std::string read_in_child(const std::vector<std::string>& paths) {
  constexpr int kPatienceMs = 2000;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return {};
  if (child == 0) copy_files_and_exit(paths, writing.get());
  writing.reset();

  std::string texts;
  std::array<char, 4096> buffer{};
  pollfd readable{.fd = reading.get(), .events = POLLIN};
  while (TEMP_FAILURE_RETRY(::poll(&readable, 1, kPatienceMs)) > 0) {
    const ssize_t size = ::read(reading.get(), buffer.data(), buffer.size());
    if (size <= 0) break;
    texts.append(buffer.data(), size);
  }
  ::kill(child, SIGKILL);
  std::thread([child] { ::waitpid(child, nullptr, 0); }).detach();
  return texts;
}

// Modules that are sold only on boards with NVLink: P100, V100, A100, A800, H100, H800, H20, H200,
// B200, GB200, B300 and GB300.
bool is_nvlink_module(const PciDevice& gpu) {
  constexpr auto kIds = std::to_array<std::string_view>(
      {"15f9", "1db1", "1db5", "1db8", "20b0", "20b2", "20b3", "20bd", "20f3", "2324", "2329",
       "2330", "2335", "2339", "2901", "2941", "3182", "31c2"});
  const std::string id = gpu.id.value_or("");
  return contains(gpu.name.value_or(""), "SXM") ||
         std::any_of(kIds.begin(), kIds.end(), [&](auto known) { return id.ends_with(known); });
}

std::optional<std::string> information_field(std::string_view text, std::string_view key) {
  const std::string_view value = trim(host::find_field(text, key).value_or(""));
  // Until a GPU is first opened, the driver writes "Unknown" and question marks.
  if (value.empty() || value == "Unknown" || contains(value, "?")) return std::nullopt;
  return std::string(value);
}

}  // namespace

std::optional<std::string> read_driver_version(const std::string& root) {
  if (auto version = read_attribute(root + "/sys/module/nvidia/version")) return version;
  const std::string text = read_attribute(root + "/proc/driver/nvidia/version").value_or("");
  for (const std::string_view word :
       split(std::string_view(text).substr(0, text.find('\n')), ' ')) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string_view::npos) {
      return std::string(word);
    }
  }
  return std::nullopt;
}

Result<> read_gpu_information(const std::string& root, GpuInformation& known) {
  const std::string folder = root + "/proc/driver/nvidia/gpus";
  std::vector<std::string> addresses;
  std::vector<std::string> paths;
  for (const std::string& pci : list_folder(folder).value_or(std::vector<std::string>{})) {
    if (known.contains(pci) && information_field(known[pci], "GPU UUID")) continue;
    addresses.push_back(pci);
    paths.push_back(fmt::format("{}/{}/information", folder, pci));
    if (!root.empty()) known[pci] = read_attribute(paths.back()).value_or("");
  }
  if (!root.empty() || paths.empty()) return {};

  const std::string texts = read_in_child(paths);
  std::size_t start = 0;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const std::size_t end = texts.find('\0', start);
    if (end == std::string::npos) return fail("the driver did not answer a read of {}", paths[i]);
    known[addresses[i]] = texts.substr(start, end - start);
    start = end + 1;
  }
  return {};
}

void describe_gpus(const GpuInformation& information, PciTree& tree) {
  const bool switched = std::any_of(tree.begin(), tree.end(), [](const auto& entry) {
    return entry.second.device.kind == "nvswitch";
  });
  int index = 0;  // nvidia-smi counts the driver's GPUs in the order of their addresses
  for (auto& [pci, node] : tree) {
    PciDevice& device = node.device;
    if (device.kind != "gpu" || device.driver.value_or("nvidia") != "nvidia") continue;
    device.gpu = Gpu{.index = index++};
    if (const auto text = information.find(pci); text != information.end()) {
      device.gpu->uuid = information_field(text->second, "GPU UUID");
      device.name = information_field(text->second, "Model");
      node.minor = parse_number<int>(information_field(text->second, "Device Minor").value_or(""));
    }
    if (switched || is_nvlink_module(device)) device.nvlink = true;
  }
}

}  // namespace gputrace::kernel
