#include "binary/symbol_names.h"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <tuple>

#include "model/functions.h"

// libstdc++'s demangler in the form that allocates nothing. A forged name can expand exponentially,
// which __cxa_demangle gives no way to stop.
extern "C" int __gcclibcxx_demangle_callback(const char* name,
                                             void (*write)(const char*, std::size_t, void*),
                                             void* context);

namespace gputrace::binary {
namespace {

constexpr std::size_t kMostKnownNames = 4096;

struct DemangledText {
  std::jmp_buf full;
  std::array<char, 600> text;
  std::size_t size = 0;
};

void append_demangled(const char* piece, std::size_t size, void* context) {
  auto& out = *static_cast<DemangledText*>(context);
  const std::size_t room = out.text.size() - out.size;
  std::memcpy(out.text.data() + out.size, piece, std::min(size, room));
  out.size += std::min(size, room);
  if (size >= room) std::longjmp(out.full, 1);
}

bool demangle_into(const char* name, DemangledText* out) {
  if (setjmp(out->full) != 0) return true;
  return __gcclibcxx_demangle_callback(name, append_demangled, out) == 0;
}

// Among aliases, the one that a programmer would have written.
auto obscurity(const Symbol& symbol) {
  return std::tuple(symbol.size, symbol.is_local, symbol.name.find_first_not_of('_'),
                    symbol.name.size());
}

}  // namespace

std::string demangle(std::string_view symbol) {
  DemangledText out;
  const std::string name(symbol);
  if (!symbol.starts_with("_Z") || !demangle_into(name.c_str(), &out)) {
    return name.substr(0, out.text.size());
  }
  return std::string(out.text.data(), out.size) + (out.size == out.text.size() ? "..." : "");
}

std::map<std::uint64_t, std::optional<std::string>> SymbolNames::find(
    const std::set<std::uint64_t>& addresses) {
  const std::lock_guard lock(mutex_);
  if (known_.size() > kMostKnownNames) known_.clear();
  std::vector<std::uint64_t> unknown;
  std::copy_if(addresses.begin(), addresses.end(), std::back_inserter(unknown),
               [&](std::uint64_t address) { return !known_.contains(address); });
  if (!unknown.empty()) search(unknown);
  std::map<std::uint64_t, std::optional<std::string>> names;
  for (const std::uint64_t address : addresses) names[address] = known_[address];
  return names;
}

void SymbolNames::search(const std::vector<std::uint64_t>& sorted) {
  const auto first_from = [&](std::uint64_t start) {
    return std::lower_bound(sorted.begin(), sorted.end(), start) - sorted.begin();
  };
  const auto covers = [&](std::uint64_t start, std::uint64_t size, std::size_t index) {
    return index < sorted.size() && sorted[index] - start < size;
  };
  std::vector<std::optional<Symbol>> best(sorted.size());
  file_.for_each_symbol(
      [&](const Symbol& symbol) {
        if (!symbol.is_function || symbol.name.empty()) return;
        for (auto i = first_from(symbol.address); covers(symbol.address, symbol.size, i); ++i) {
          if (!best[i] || obscurity(symbol) < obscurity(*best[i])) best[i] = symbol;
        }
      },
      [&](std::uint64_t start, std::uint64_t size) {
        return covers(start, size, first_from(start));
      });
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    known_[sorted[i]] =
        best[i] ? std::optional(demangle(exported_name(best[i]->name))) : std::nullopt;
  }
  file_.release_pages();
}

}  // namespace gputrace::binary
