#include "binary/kernel_symbols.h"

#include "base/text.h"
#include "binary/symbol_names.h"

namespace gputrace::binary {

std::string kernel_name(std::string_view symbol) {
  constexpr std::size_t kLongest = 200;
  const std::string whole = demangle(symbol);
  std::string cut = whole.size() > kLongest ? whole.substr(0, kLongest) + "..." : whole;
  if (!whole.starts_with("_Z")) return cut;
  std::string name;
  std::string_view rest = symbol.substr(std::min(symbol.find_first_not_of("_ZNL"), symbol.size()));
  while (const auto size =
             parse_number<std::size_t>(rest.substr(0, rest.find_first_not_of("0123456789")))) {
    rest.remove_prefix(std::min(rest.find_first_not_of("0123456789"), rest.size()));
    const std::string_view part = rest.substr(0, *size);
    rest.remove_prefix(part.size());
    if (!part.starts_with("_GLOBAL__N")) name.append(name.empty() ? "" : "::").append(part);
  }
  return name.empty() ? cut : name.substr(0, kLongest);
}

std::optional<std::string> kernel_of_stub(std::string_view symbol) {
  constexpr std::string_view kStub = "__device_stub__Z";
  const std::size_t start = symbol.find(kStub);
  if (start == std::string_view::npos) return std::nullopt;
  // A mangled name gives its length first, and a demangled one ends at its parameters.
  const std::size_t digits = symbol.substr(0, start).find_last_not_of("0123456789") + 1;
  const auto length = parse_number<std::size_t>(symbol.substr(digits, start - digits));
  const std::string_view stub = symbol.substr(start, length.value_or(symbol.find('(') - start));
  if (stub.size() <= kStub.size()) return std::nullopt;
  return kernel_name("_Z" + std::string(stub.substr(kStub.size())));
}

std::vector<Symbol> kernel_handles(const ElfFile& file) {
  std::vector<Symbol> handles;
  file.for_each_symbol(
      [&](const Symbol& symbol) {
        if (!symbol.is_function && symbol.name.ends_with("E8__handle")) handles.push_back(symbol);
      },
      [](std::uint64_t /*address*/, std::uint64_t size) { return size == sizeof(void*); });
  return handles;
}

}  // namespace gputrace::binary
