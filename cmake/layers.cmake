find_package(Threads REQUIRED)

# gputrace_layer(NAME [USES layer...] [ARCHIVES library...])
#
# Builds userspace/NAME as one static library. Its sources compile in batches, so that the heavy
# third-party headers are parsed once a batch; file-local names must be unique within a folder.
# Each subfolder is a batch of its own.
function(gputrace_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;ARCHIVES")
  set(target gputrace_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/userspace/${name}/*.cpp)
  if(sources)
    add_library(${target} STATIC ${sources})
    gputrace_batch_by_folder(${target} ${sources})
    set(scope PUBLIC)
  else()
    add_library(${target} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${target} ${scope}
    ${PROJECT_SOURCE_DIR}/userspace ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(${target} ${scope} GPUTRACE_VERSION="${PROJECT_VERSION}")
  list(TRANSFORM layer_USES PREPEND gputrace_)
  list(TRANSFORM layer_ARCHIVES REPLACE "(.+)" "-l:lib\\1.a")
  target_link_libraries(${target} ${scope} ${layer_USES} ${layer_ARCHIVES} Threads::Threads)
  if(sources)
    gputrace_embed_bpf(${target} ${sources})
  endif()
endfunction()

function(gputrace_batch_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
