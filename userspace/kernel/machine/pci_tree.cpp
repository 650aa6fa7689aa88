#include "kernel/machine/pci_tree.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace gputrace::kernel {
namespace {

constexpr std::size_t kMostPciDevices = 8192;

std::vector<std::string> names_in(const std::string& folder) {
  return list_folder(folder).value_or(std::vector<std::string>{});
}

bool is_pci_address(std::string_view name) {
  const std::size_t size = name.size();
  return size >= 12 && name[size - 2] == '.' && name[size - 5] == ':' && name[size - 8] == ':' &&
         name.find_first_not_of("0123456789abcdef:.") == std::string_view::npos;
}

bool is_plain_folder(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::optional<std::uint32_t> read_hex(const std::string& path) {
  return parse_number<std::uint32_t>(read_attribute(path).value_or(""), 16);
}

using Folders = std::map<std::string, std::string>;

void walk_copied_tree(const std::string& folder, int depth, Folders& folders) {
  for (const std::string& name : names_in(folder)) {
    const std::string path = fmt::format("{}/{}", folder, name);
    const bool is_device = is_pci_address(name);
    if ((!is_device && !name.starts_with("pci")) || !is_plain_folder(path)) continue;
    if (folders.size() >= kMostPciDevices) return;
    if (is_device && path.size() > folders[name].size()) folders[name] = path;
    if (depth < 16) walk_copied_tree(path, depth + 1, folders);
  }
}

// A device's folder lies inside that of its bridge. In a copy, the links may be gone or followed.
Folders find_device_folders(const std::string& root) {
  const std::string index = root + "/sys/bus/pci/devices";
  Folders folders;
  if (!root.empty()) {
    walk_copied_tree(root + "/sys/devices", 0, folders);
    if (folders.empty()) walk_copied_tree(index, 0, folders);
  }
  for (const std::string& name : names_in(index)) {
    if (!is_pci_address(name) || folders.size() >= kMostPciDevices) continue;
    const std::string target = read_link(fmt::format("{}/{}", index, name)).value_or(name);
    folders.emplace(name, target.starts_with("/sys/") ? root + target
                          : target.starts_with('/')   ? target
                                                      : fmt::format("{}/{}", index, target));
  }
  return folders;
}

std::optional<std::string> parent_in_path(std::string_view folder) {
  const auto parts = split(folder, '/');
  if (parts.size() < 2 || !is_pci_address(parts[parts.size() - 2])) return std::nullopt;
  return std::string(parts[parts.size() - 2]);
}

std::string kind_of(std::uint32_t vendor, std::uint32_t pci_class) {
  constexpr std::uint32_t kNvidia = 0x10de;
  if (pci_class >> 8 == 0x0604) return "bridge";
  if (vendor == kNvidia && pci_class >> 16 == 0x03) return "gpu";
  if (vendor == kNvidia && pci_class >> 8 == 0x0680) return "nvswitch";
  if (pci_class >> 8 == 0x0200 || pci_class >> 8 == 0x0207 || pci_class >> 8 == 0x0c06)
    return "nic";
  return "other";
}

// The IOMMU group of each device, for copies that have lost the devices' links to theirs.
std::map<std::string, std::string> read_group_members(const std::string& groups) {
  std::map<std::string, std::string> members;
  for (const std::string& group : names_in(groups)) {
    for (const std::string& pci : names_in(fmt::format("{}/{}/devices", groups, group))) {
      members[pci] = group;
    }
  }
  return members;
}

std::optional<std::string> read_iommu_mode(const std::string& folder, const std::string& groups,
                                           std::string group) {
  const std::string link = folder + "/iommu_group";
  if (const auto target = read_link(link)) group = base_name(*target);
  if (group.empty() && !is_plain_folder(link)) return "off";
  const auto type =
      read_attribute(group.empty() ? link + "/type" : fmt::format("{}/{}/type", groups, group));
  if (!type || type == "unknown") return std::nullopt;
  return type == "identity" ? "passthrough" : "translated";
}

void read_bars(PciNode& node) {
  constexpr std::uint64_t kMemory = 0x200;  // IORESOURCE_MEM
  const std::string text = read_attribute(node.folder + "/resource").value_or("");
  auto lines = split(text, '\n');
  lines.resize(std::min<std::size_t>(lines.size(), 6));  // a bridge's windows come later
  for (const std::string_view line : lines) {
    const auto words = split(line, ' ');
    if (words.size() != 3) continue;
    const auto first = parse_number<std::uint64_t>(words[0], 16).value_or(0);
    const auto last = parse_number<std::uint64_t>(words[1], 16).value_or(0);
    const auto flags = parse_number<std::uint64_t>(words[2], 16).value_or(0);
    if (first != 0 && (flags & kMemory) != 0) node.bars.emplace_back(first, last);
  }
}

PciNode read_node(const std::string& pci, const std::string& folder) {
  PciNode node{.device = {.pci = pci, .parent = parent_in_path(folder)}, .folder = folder};
  PciDevice& device = node.device;
  const auto vendor = read_hex(folder + "/vendor");
  const auto model = read_hex(folder + "/device");
  device.kind = kind_of(vendor.value_or(0), read_hex(folder + "/class").value_or(0));
  if (vendor && model) device.id = fmt::format("{:04x}:{:04x}", *vendor, *model);
  if (const auto driver = read_link(folder + "/driver")) device.driver = base_name(*driver);
  const auto numa_node = parse_number<int>(read_attribute(folder + "/numa_node").value_or(""));
  if (numa_node >= 0) device.numa_node = numa_node;

  if (device.kind == "bridge") {
    for (std::string& bus : names_in(folder + "/pci_bus")) node.buses.insert(std::move(bus));
    return node;
  }
  read_bars(node);
  if (device.kind == "nic") {
    auto names = names_in(folder + "/infiniband");
    if (names.empty()) names = names_in(folder + "/net");
    if (!names.empty()) device.name = names.front();
  }
  return node;
}

std::optional<std::uint32_t> read_config(int config, unsigned offset) {
  std::uint32_t value = 0;
  if (::pread(config, &value, sizeof value, offset) != sizeof value) return std::nullopt;
  return value;
}

// Without CAP_SYS_ADMIN the kernel gives only the first 64 bytes, and the answer stays unknown.
void read_acs(int config, PciDevice& bridge) {
  constexpr std::uint32_t kAcs = 0x000d;
  constexpr std::uint32_t kRedirects = 0x04 | 0x08;  // of requests and of completions
  unsigned offset = 0x100;
  for (int steps = 0; offset >= 0x100 && steps < 512; ++steps) {
    const auto header = read_config(config, offset);
    if (!header || header == 0xffffffff) return;
    if ((*header & 0xffff) == kAcs) {
      const auto registers = read_config(config, offset + 4);
      if (!registers) return;
      bridge.acs_control = fmt::format("{:#06x}", *registers >> 16);
      bridge.acs_redirect = (*registers >> 16 & kRedirects) != 0;
      return;
    }
    offset = *header >> 20 & 0xffc;
  }
  bridge.acs_redirect = false;
}

// "16.0 GT/s PCIe", or "Unknown".
std::optional<double> read_speed(const std::string& path) {
  const std::string text = read_attribute(path).value_or("");
  double speed = 0;
  std::from_chars(text.data(), text.data() + text.size(), speed);
  return speed > 0 && speed < 1000 ? std::optional(speed) : std::nullopt;
}

std::optional<int> read_width(const std::string& path) {
  const auto width = parse_number<int>(read_attribute(path).value_or(""));
  return width > 0 && width <= 32 ? width : std::nullopt;
}

std::optional<std::uint64_t> read_error_total(const std::string& path) {
  const auto text = read_attribute(path);
  if (!text) return std::nullopt;
  std::uint64_t sum = 0;
  for (const std::string_view line : split(*text, '\n')) {
    const auto count = parse_number<std::uint64_t>(line.substr(line.rfind(' ') + 1)).value_or(0);
    if (line.starts_with("TOTAL_")) return count;
    sum += count;
  }
  return sum;
}

}  // namespace

std::optional<std::string> read_attribute(const std::string& path) {
  const auto text = read_file(path, 16384);
  if (!text) return std::nullopt;
  return std::string(trim(*text));
}

PciTree read_pci_tree(const std::string& root) {
  const std::string groups = root + "/sys/kernel/iommu_groups";
  std::map<std::string, std::string> members;
  if (!root.empty()) members = read_group_members(groups);
  PciTree tree;
  for (const auto& [pci, folder] : find_device_folders(root)) {
    PciNode node = read_node(pci, folder);
    if (node.device.kind != "gpu" && read_link(folder + "/physfn")) continue;
    if (node.device.kind != "bridge") {
      node.device.iommu = read_iommu_mode(folder, groups, members[pci]);
    }
    tree.emplace(pci, std::move(node));
  }
  return tree;
}

void read_registers(PciNode& node) {
  PciDevice& device = node.device;
  const std::string& folder = node.folder;
  const auto corrected = read_error_total(folder + "/aer_dev_correctable");
  const auto nonfatal = read_error_total(folder + "/aer_dev_nonfatal");
  const auto fatal = read_error_total(folder + "/aer_dev_fatal");
  if (corrected || nonfatal || fatal) {
    device.aer = {corrected.value_or(0), nonfatal.value_or(0), fatal.value_or(0)};
  }
  // Reading would wake it, and a sleeping link says nothing.
  if (device.kind != "bridge" && read_attribute(folder + "/power/runtime_status") == "suspended") {
    return;
  }
  const UniqueFd config(::open((folder + "/config").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (read_config(config.get(), 0) == 0xffffffff && read_config(config.get(), 8) == 0xffffffff) {
    device.missing = true;
    return;
  }
  if (device.kind == "bridge") read_acs(config.get(), device);
  const PcieLink link{
      read_speed(folder + "/current_link_speed"), read_speed(folder + "/max_link_speed"),
      read_width(folder + "/current_link_width"), read_width(folder + "/max_link_width")};
  if (link.speed || link.width || link.max_width) device.link = link;
}

std::set<std::string> relevant_devices(const PciTree& tree) {
  std::set<std::string> relevant;
  const auto is_gpu = [](const auto& entry) { return entry.second.device.kind == "gpu"; };
  if (std::none_of(tree.begin(), tree.end(), is_gpu)) return relevant;
  for (const auto& [pci, node] : tree) {
    if (node.device.kind == "bridge" || node.device.kind == "other") continue;
    auto at = tree.find(pci);
    while (at != tree.end() && relevant.insert(at->first).second) {
      at = tree.find(at->second.device.parent.value_or(""));
    }
  }
  return relevant;
}

std::optional<std::string> owner_of_address(const PciTree& tree, std::uint64_t address) {
  for (const auto& [pci, node] : tree) {
    for (const auto& [first, last] : node.bars) {
      if (address >= first && address <= last) return pci;
    }
  }
  return std::nullopt;
}

}  // namespace gputrace::kernel
