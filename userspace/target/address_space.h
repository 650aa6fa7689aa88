#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "binary/elf_file.h"
#include "host/mappings.h"
#include "host/memory.h"

namespace gputrace::target {

// An ELF file as one process has loaded it.
struct Module {
  std::string path;
  std::uint64_t bias = 0;                      // address in the process minus address in the file
  std::shared_ptr<const binary::ElfFile> elf;  // one object for all the processes that map the file
};

// What a process had mapped at one moment. Safe to use from many threads. Any call may block for as
// long as the process or its file system does.
class AddressSpace {
 public:
  // `tid` is any live thread: the main one may have exited. Files that an `earlier` look at the
  // process opened, and that are still mapped, stay open.
  static Result<std::shared_ptr<AddressSpace>> read(int tid, const AddressSpace* earlier = nullptr);

  int tid() const { return tid_; }
  const host::Memory& memory() const { return memory_; }
  const std::vector<host::Mapping>& mappings() const { return mappings_; }
  const host::Mapping* mapping_at(std::uint64_t address) const;

  // The first executable mapping of each file, in address order.
  std::vector<const host::Mapping*> code_mappings() const;

  // Opens the file behind an executable mapping on first use. Works after the process has died,
  // unless the file was deleted.
  Result<Module> module(const host::Mapping& code) const;

 private:
  explicit AddressSpace(int tid) : tid_(tid), memory_(tid) {}
  Result<Module> load_module(const host::Mapping& code) const;

  int tid_;
  host::ProcessMemory memory_;
  UniqueFd root_;
  std::vector<host::Mapping> mappings_;
  mutable std::mutex mutex_;
  mutable std::map<std::uint64_t, Result<Module>> modules_;
};

}  // namespace gputrace::target
