#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "binary/elf_file.h"

namespace gputrace::binary {

// Cut short at a length that a person could still read. A name that is not C++ comes back
// unchanged.
std::string demangle(std::string_view symbol);

// Names addresses of a file. It keeps only the answers, since an index of PyTorch's symbols would
// take tens of megabytes. Get it with ElfFile::derived.
class SymbolNames {
 public:
  explicit SymbolNames(const ElfFile& file) : file_(file) {}

  // The demangled function that holds each address, found in one pass over the file's symbols.
  std::map<std::uint64_t, std::optional<std::string>> find(
      const std::set<std::uint64_t>& addresses);

 private:
  void search(const std::vector<std::uint64_t>& sorted);

  const ElfFile& file_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::optional<std::string>> known_;
};

}  // namespace gputrace::binary
