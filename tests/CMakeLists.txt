find_package(GTest REQUIRED)

# tests/unit/LAYER/*.cpp becomes the program LAYER_test.
file(GLOB folders CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/unit/*)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME layer)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${layer}_test ${sources})
  gputrace_batch_by_folder(${layer}_test ${sources})
  # Optimising test bodies costs minutes of build time and tests nothing.
  target_compile_options(${layer}_test PRIVATE -O0)
  target_compile_definitions(${layer}_test PRIVATE
    GPUTRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" GPUTRACE_BUILD_DIR="${PROJECT_BINARY_DIR}")
  target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${layer}_test PRIVATE
    gputrace_${layer} GTest::gmock GTest::gtest_main rapidcheck)
  add_test(NAME ${layer} COMMAND ${layer}_test)
endforeach()

# Any other folder with a CMakeLists.txt builds programs and libraries that tests run.
file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
