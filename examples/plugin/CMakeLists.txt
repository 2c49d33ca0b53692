cmake_minimum_required(VERSION 3.20)
project(plugin C)

find_package(fatbin REQUIRED)
fatbin_add_bundle(saxpy SOURCES ../../fixtures/kernels/saxpy.cu ARCHITECTURES sm_35 sm_70 sm_80)

add_executable(plugin plugin.c)
fatbin_embed(plugin BUNDLE saxpy SYMBOL saxpy_bundle)
target_link_libraries(plugin PRIVATE fatbin::loader)

add_library(sycl_plugin MODULE sycl_plugin.c)
target_link_libraries(sycl_plugin PRIVATE fatbin::loader)
