# For scripts/check-nccl-wheels.
add_executable(nccl_layout EXCLUDE_FROM_ALL print_layout.cpp)
target_link_libraries(nccl_layout PRIVATE gputrace_nccl)

add_dependencies(nccl_test standin_nccl standin_nccl_opaque)
