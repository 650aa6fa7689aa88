#include "nccl/last_warning.h"

#include <gmock/gmock.h>

#include "model/codes.h"

namespace gputrace::nccl {
namespace {

TEST(LastWarning, NamesAnErrorOfTheRuntimeOrTheDriver) {
  EXPECT_EQ(sticky_error_in("Cuda failure 'device-side assert triggered'"), "CUDA_ERROR_ASSERT");
  EXPECT_EQ(sticky_error_in("Cuda failure 700 'whatever this driver calls it'"),
            "CUDA_ERROR_ILLEGAL_ADDRESS");
}

TEST(LastWarning, NamesEveryErrorThatStaysWithTheContextAndNoOther) {
  for (int code = 0; code < 1000; ++code) {
    const std::string name = result_name(Api::cuda, code);
    EXPECT_EQ(sticky_error_in(fmt::format("Cuda failure {} 'text'", code)),
              stays_with_context(name) ? std::optional(name) : std::nullopt);
  }
}

TEST(LastWarning, IgnoresOtherWarnings) {
  for (const char* text : {"", "Cuda failure 'out of memory'", "Cuda failure 'misaligned addr",
                           "NET/IB: misaligned address"}) {
    EXPECT_EQ(sticky_error_in(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gputrace::nccl
