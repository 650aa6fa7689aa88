#include <limits>

#include "kernel/log/clues.h"

namespace gputrace::kernel {
namespace {

// "(PCI:0000:65:00 GPU-I:01): 13, ". Without the comma, the number may have lost digits.
std::optional<Clue> take_device_and_code(Scanner& text, std::string_view kind) {
  text.eat("PCI:");
  Clue clue{.fault = {.kind = kind, .pci = text.pci()}};
  const auto code = clue.fault.pci && text.seek("):", 24) ? text.decimal() : std::nullopt;
  clue.complete = code && text.eat(",");
  if (clue.complete) clue.fault.code = std::to_string(*code);
  return clue;
}

std::optional<Clue> recognise_xid(Scanner text) {
  auto clue = take_device_and_code(text, "xid");
  clue->part = Clue::Part::xid;
  if (!clue->complete) return clue;
  if (text.eat("pid=")) {
    const auto pid = text.decimal();
    const bool known = pid && *pid > 0 && *pid <= std::numeric_limits<int>::max() && text.eat(",");
    if (known) {
      clue->fault.pid = static_cast<int>(*pid);
    } else {
      text.seek(",", 16);
    }
    auto name = text.eat("name=") ? text.until(",") : std::nullopt;
    if (known) clue->fault.process_name = std::move(name);
  }
  clue->fault.detail = text.rest();
  return clue;
}

std::optional<Clue> recognise_sxid(Scanner text) {
  if (text.eat("nvidia-nvswitch")) text.seek(":", 4);
  if (!text.eat("SXid (")) return std::nullopt;
  auto clue = take_device_and_code(text, "sxid");
  if (text.eat("Severity") || text.eat("Data {")) {
    clue->part = Clue::Part::sxid_more;
  } else if (clue->complete) {
    clue->fault.detail = text.rest();
  }
  return clue;
}

}  // namespace

std::optional<Clue> recognise_nvidia(Scanner text) {
  if (!text.eat("NVRM:")) return recognise_sxid(text);
  if (text.eat("Xid (")) return recognise_xid(text);

  const bool lost = text.has("fallen off the bus");
  Clue clue{Clue::Part::off_the_bus, {.kind = "xid", .code = "79"}};
  if (text.eat("The NVIDIA GPU")) {
    if (!lost) clue.part = Clue::Part::gpu_named;
  } else if (!lost) {
    return std::nullopt;
  } else if (!text.eat("GPU at") && !text.eat("GPU")) {
    return Clue{Clue::Part::gpu_is_off_the_bus};
  }
  text.eat("PCI:");
  clue.fault.pci = text.pci();
  if (!clue.fault.pci) return std::nullopt;
  return clue;
}

}  // namespace gputrace::kernel
