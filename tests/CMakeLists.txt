find_package(GTest REQUIRED)

add_library(unit_test INTERFACE)
# Optimising test bodies costs minutes of build time and tests nothing.
target_compile_options(unit_test INTERFACE -O0)
target_link_libraries(unit_test INTERFACE GTest::gmock GTest::gtest_main rapidcheck)

gputrace_precompile(test_headers ${GPUTRACE_COMMON_HEADERS} <gmock/gmock.h>)
target_link_libraries(test_headers PRIVATE unit_test)

# tests/unit/LAYER/*.cpp becomes the program LAYER_test.
add_custom_target(unit_tests)
file(GLOB folders CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/unit/*)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${layer}_test ${sources})
  gputrace_batch(${layer}_test ${sources})
  target_precompile_headers(${layer}_test REUSE_FROM test_headers)
  target_compile_definitions(${layer}_test PRIVATE
    GPUTRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" GPUTRACE_BUILD_DIR="${PROJECT_BINARY_DIR}")
  target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${layer}_test PRIVATE gputrace_${layer} unit_test)
  add_dependencies(unit_tests ${layer}_test)
  add_test(NAME ${layer} COMMAND ${layer}_test)
endforeach()
# One of its properties goes through a saved report.
target_link_libraries(diagnose_test PRIVATE gputrace_report)
# Its samples need their jobs worked out.
target_link_libraries(report_test PRIVATE gputrace_analysis)

# Any other folder with a CMakeLists.txt builds programs and libraries that tests run.
file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
