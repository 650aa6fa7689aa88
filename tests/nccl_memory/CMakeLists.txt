# See tests/data/nccl/README.md.
add_executable(nccl_trim EXCLUDE_FROM_ALL trim.cpp)
target_link_libraries(nccl_trim PRIVATE gputrace_nccl)
