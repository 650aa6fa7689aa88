#include "stacks/frame_names.h"

#include "base/text.h"
#include "binary/symbol_names.h"

namespace gputrace::stacks {

std::map<std::uint64_t, NativeFrame> name_addresses(const target::AddressSpace& space,
                                                    const std::set<std::uint64_t>& addresses) {
  std::map<std::uint64_t, NativeFrame> frames;
  std::map<const host::Mapping*, std::vector<std::uint64_t>> by_mapping;
  for (const std::uint64_t address : addresses) {
    NativeFrame& frame = frames[address] = {.offset = address};
    const host::Mapping* mapping = space.mapping_at(address);
    if (mapping == nullptr || mapping->path.empty()) continue;
    frame.module = base_name(mapping->path);
    frame.offset = address - mapping->start + mapping->offset;
    by_mapping[mapping].push_back(address);
  }
  for (const auto& [mapping, held] : by_mapping) {
    const auto module = space.module(*mapping);
    if (!module) continue;
    std::set<std::uint64_t> in_file;
    for (const std::uint64_t address : held) in_file.insert(address - module->bias);
    for (auto& [address, name] : module->elf->derived<binary::SymbolNames>().find(in_file)) {
      NativeFrame& frame = frames[address + module->bias];
      frame.offset = name ? std::nullopt : std::optional(address);
      frame.function = std::move(name);
    }
  }
  return frames;
}

}  // namespace gputrace::stacks
