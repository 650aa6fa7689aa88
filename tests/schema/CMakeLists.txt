add_executable(print_schema print_schema.cpp)
target_compile_options(print_schema PRIVATE -O0)
target_link_libraries(print_schema PRIVATE gputrace_model)

# Run this target after a change to userspace/model.
add_custom_target(update_schema
  COMMAND print_schema > ${PROJECT_SOURCE_DIR}/share/report.schema.json)
