# find_package(fatbin) finds this file when the environment that fatbin is installed in is on PATH.
#
#   fatbin_add_bundle(<name> SOURCES <file>... [OUTPUT <file>] [ARCHITECTURES <arch>...]
#                     [INCLUDE_DIRECTORIES <dir>...] [DEFINITIONS <name[=value]>...] [OPTIONS <flag>...])
#
# adds a target that builds <name>.fatbin. Its FATBIN_FILE property is the bundle's path.
# ARCHITECTURES defaults to CMAKE_CUDA_ARCHITECTURES, and means what it means there: 86-real has no PTX.
#
#   fatbin_embed(<target> BUNDLE <name or file> SYMBOL <symbol>)
#
# compiles a bundle into a target, as <symbol>[] and <symbol>_size. Link with fatbin::loader for fatbin_loader.h.

cmake_policy(PUSH)
cmake_policy(VERSION 3.20...3.31)

find_program(FATBIN_EXECUTABLE fatbin HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../bin" REQUIRED)

if(NOT TARGET fatbin::loader)
  execute_process(COMMAND "${FATBIN_EXECUTABLE}" --include-dir OUTPUT_VARIABLE FATBIN_INCLUDE_DIR
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  add_library(fatbin::loader INTERFACE IMPORTED)
  target_include_directories(fatbin::loader INTERFACE "${FATBIN_INCLUDE_DIR}")
  target_link_libraries(fatbin::loader INTERFACE dl pthread)
endif()

function(fatbin_add_bundle name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OUTPUT" "SOURCES;ARCHITECTURES;INCLUDE_DIRECTORIES;DEFINITIONS;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_SOURCES)
    message(FATAL_ERROR "fatbin_add_bundle(${name}): list the sources after the word SOURCES")
  endif()
  if(NOT arg_ARCHITECTURES)
    set(arg_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
  endif()
  if(NOT arg_ARCHITECTURES)
    message(FATAL_ERROR "fatbin_add_bundle(${name}): set CMAKE_CUDA_ARCHITECTURES, or give ARCHITECTURES")
  endif()
  if(NOT arg_OUTPUT)
    set(arg_OUTPUT "${name}.fatbin")
  endif()
  cmake_path(ABSOLUTE_PATH arg_OUTPUT BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

  list(JOIN arg_ARCHITECTURES "," arch)
  set(flags --arch "${arch}")
  if(NOT arch MATCHES "^(all|all-major|native)$" AND NOT arch MATCHES "sm_|\\.")
    list(APPEND flags --ptx none) # The list itself says which targets get PTX.
  endif()
  foreach(folder IN LISTS arg_INCLUDE_DIRECTORIES)
    cmake_path(ABSOLUTE_PATH folder)
    list(APPEND flags -I "${folder}")
  endforeach()
  list(TRANSFORM arg_DEFINITIONS PREPEND -D)
  set(sources)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    list(APPEND sources "${source}")
  endforeach()

  add_custom_command(
    OUTPUT "${arg_OUTPUT}"
    COMMAND "${FATBIN_EXECUTABLE}" build ${sources} ${flags} ${arg_DEFINITIONS} --quiet
            -o "${arg_OUTPUT}" --depfile "${arg_OUTPUT}.d" ${arg_OPTIONS}
    DEPENDS ${sources}
    DEPFILE "${arg_OUTPUT}.d"
    COMMENT "Building bundle ${name}"
    VERBATIM)
  add_custom_target(${name} ALL DEPENDS "${arg_OUTPUT}")
  set_target_properties(${name} PROPERTIES FATBIN_FILE "${arg_OUTPUT}")
endfunction()

function(fatbin_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "BUNDLE;SYMBOL" "")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_BUNDLE OR NOT arg_SYMBOL)
    message(FATAL_ERROR "fatbin_embed(${target}): give BUNDLE and SYMBOL")
  endif()
  if(TARGET "${arg_BUNDLE}")
    add_dependencies(${target} ${arg_BUNDLE})
    get_target_property(arg_BUNDLE ${arg_BUNDLE} FATBIN_FILE)
  endif()
  cmake_path(ABSOLUTE_PATH arg_BUNDLE)
  string(REPLACE "arm64" "aarch64" machine "${CMAKE_SYSTEM_PROCESSOR}")
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${target}.${arg_SYMBOL}.o")
  add_custom_command(
    OUTPUT "${object}"
    COMMAND "${FATBIN_EXECUTABLE}" embed "${arg_BUNDLE}" --symbol ${arg_SYMBOL} --machine ${machine} -o "${object}"
    DEPENDS "${arg_BUNDLE}"
    VERBATIM)
  target_sources(${target} PRIVATE "${object}")
endfunction()

cmake_policy(POP)
