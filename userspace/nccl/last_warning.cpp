#include "nccl/last_warning.h"

#include <array>

#include "model/codes.h"

namespace gputrace::nccl {
namespace {

// As cudaGetErrorString words them.
constexpr auto kStickyErrorTexts = std::to_array<std::pair<int, std::string_view>>({
    {214, "uncorrectable ECC error encountered"},
    {220, "uncorrectable NVLink error detected during the execution"},
    {226, "Invalid access of peer GPU memory over nvlink or a hardware error"},
    {700, "an illegal memory access was encountered"},
    {702, "the launch timed out and was terminated"},
    {710, "device-side assert triggered"},
    {714, "hardware stack error"},
    {715, "an illegal instruction was encountered"},
    {716, "misaligned address"},
    {717, "operation not supported on global/shared address space"},
    {718, "invalid program counter"},
    {719, "unspecified launch failure"},
    {721, "tensor memory not completely freed"},
    {810, "the MPS client has been terminated by the server"},
    {911, "an async error has occured in external entity outside of CUDA"},
});

struct WarningBuffer {
  explicit WarningBuffer(const binary::ElfFile& elf) {
    if (const auto symbol = elf.find_symbol("ncclLastError")) address = symbol->address;
  }

  std::optional<std::uint64_t> address;
};

}  // namespace

// The runtime's errors come as "Cuda failure 'TEXT'", the driver's as "Cuda failure CODE 'TEXT'".
std::optional<std::string> sticky_error_in(std::string_view warning) {
  if (!warning.starts_with("Cuda failure ")) return std::nullopt;
  for (const auto& [code, text] : kStickyErrorTexts) {
    if (warning == fmt::format("Cuda failure '{}'", text) ||
        warning.starts_with(fmt::format("Cuda failure {} '", code))) {
      return result_name(Api::cuda, code);
    }
  }
  return std::nullopt;
}

std::optional<std::string> read_sticky_error(const target::Loaded& loaded) {
  for (const target::Module& copy : loaded.nccl) {
    const auto address = copy.elf->derived<WarningBuffer>().address;
    if (!address) continue;
    const auto start = loaded.space.memory().read<std::array<char, 128>>(copy.bias + *address);
    if (!start) continue;
    const std::string_view text(start->data(), start->size());
    if (auto error = sticky_error_in(text.substr(0, text.find('\0')))) return error;
  }
  return std::nullopt;
}

}  // namespace gputrace::nccl
