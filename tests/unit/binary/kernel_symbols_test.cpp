#include "binary/kernel_symbols.h"

#include <gmock/gmock.h>

namespace gputrace::binary {

TEST(KernelSymbols, ANameIsDemangledWhereItCanBe) {
  EXPECT_EQ(kernel_name("_Z4spinPi"), "spin(int*)");
  EXPECT_EQ(kernel_name("triton_poi_fused_add_0"), "triton_poi_fused_add_0");
}

TEST(KernelSymbols, ASymbolThatWasCutKeepsItsName) {
  EXPECT_EQ(kernel_name("_ZN4vllm12_GLOBAL__N_119cross_device_reduceI6__ha"),
            "vllm::cross_device_reduce");
  EXPECT_EQ(kernel_name("_ZN4vllm99cross"), "vllm::cross");
  EXPECT_EQ(kernel_name("_Z"), "_Z");
}

TEST(KernelSymbols, AStubGivesItsKernel) {
  EXPECT_EQ(kernel_of_stub("__device_stub__Z4spinPi(int*)"), "spin(int*)");
  EXPECT_EQ(kernel_of_stub("_ZZ23__device_stub__Z4spinPiPiE8__handle"), "spin(int*)");
  EXPECT_EQ(kernel_of_stub("_ZZL23__device_stub__Z4spinPiPiE8__handle"), "spin(int*)");
  EXPECT_EQ(kernel_of_stub("_ZZ3__device_stub__Z4spinPi"), std::nullopt);
  EXPECT_EQ(kernel_of_stub("launch_spin(int*)"), std::nullopt);
}

}  // namespace gputrace::binary
