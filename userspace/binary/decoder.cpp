#include "binary/decoder.h"

#include <mutex>

namespace gputrace::binary {

bool decode(Bytes code, std::uint64_t address, const std::function<void(const cs_insn&)>& visit) {
  // Capstone 4 fills global tables on first use without a lock. Recursive, as `visit` may decode.
  static std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  static const csh capstone = [] {
    csh handle = 0;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) == CS_ERR_OK) {
      cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
    }
    return handle;
  }();
  if (capstone == 0) return false;
  cs_detail detail{};
  cs_insn instruction{.detail = &detail};
  const std::uint8_t* next = code.data();
  std::size_t left = code.size();
  while (left > 0 && cs_disasm_iter(capstone, &next, &left, &address, &instruction)) {
    visit(instruction);
  }
  return left == 0;
}

}  // namespace gputrace::binary
