#include "model/codes.h"

#include <fmt/format.h>

#include <cstring>
#include <utility>

#include "gputrace/statuses.h"
#include "model/cuda_errors.h"

namespace gputrace {
namespace {

constexpr auto kDatatypes = std::to_array<std::pair<const char*, std::uint64_t>>({
    {"int8", 1},
    {"uint8", 1},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"bfloat16", 2},
    {"float8e4m3", 1},
    {"float8e5m2", 1},
});

constexpr std::array kNcclResults{"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                                  "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                                  "ncclRemoteError",   "ncclInProgress",         "ncclTimeout"};

bool indexes(const auto& table, int index) {
  return index >= 0 && std::cmp_less(index, table.size());
}

}  // namespace

std::string result_name(Api api, int code) {
  if (api == Api::nccl) {
    return indexes(kNcclResults, code) ? kNcclResults[code] : fmt::format("ncclError{}", code);
  }
  if (code == 0) return "CUDA_SUCCESS";
  for (const CudaError& error : kCudaErrors) {
    if (error.code == code) return fmt::format("CUDA_ERROR_{}", error.name);
  }
  return fmt::format("CUDA_ERROR_{}", code);
}

bool is_failure(Api api, int code) {
  return code > 0 && code <= GT_LAST_STATUS &&
         code != (api == Api::nccl ? GT_NCCL_IN_PROGRESS : GT_CUDA_NOT_READY);
}

std::string datatype_name(int datatype) {
  return indexes(kDatatypes, datatype) ? kDatatypes[datatype].first
                                       : fmt::format("type{}", datatype);
}

std::optional<std::uint64_t> datatype_size(int datatype) {
  if (!indexes(kDatatypes, datatype)) return std::nullopt;
  return kDatatypes[datatype].second;
}

std::string reduction_name(int reduction) {
  constexpr std::array kNames{"sum", "prod", "max", "min", "avg"};
  // Any other value is a handle that differs between ranks.
  return indexes(kNames, reduction) ? kNames[reduction] : "custom";
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("SIG{}", signal);
}

}  // namespace gputrace
