#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "target/sense.h"

// NCCL keeps the text of its last warning for ncclGetLastError, whatever NCCL_DEBUG is.
namespace gputrace::nccl {

// "CUDA_ERROR_ILLEGAL_ADDRESS", if the warning is of an error that stays with the context. Any
// other may be long over.
std::optional<std::string> sticky_error_in(std::string_view warning);

// The same, of any copy of NCCL in the process.
std::optional<std::string> read_sticky_error(const target::Loaded& loaded);

}  // namespace gputrace::nccl
