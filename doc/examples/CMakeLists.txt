# Builds the examples against an installed mpistream. -DUSE_CUDA=ON adds the GPU's kernels.
cmake_minimum_required(VERSION 3.18)
project(examples C)

find_package(mpistream REQUIRED)
add_executable(ring ring.c)
target_link_libraries(ring PRIVATE mpistream::mpistream)

add_library(queue STATIC queue.c)
target_link_libraries(queue PUBLIC mpistream::mpistream m)
foreach(solver cg jacobi)
    add_executable(${solver} ${solver}.c)
    target_link_libraries(${solver} PRIVATE queue)
endforeach()

option(USE_CUDA "Run on the GPU where there is one" OFF)
if(USE_CUDA)
    enable_language(CUDA)
    find_package(CUDAToolkit REQUIRED)
    target_sources(queue PRIVATE kernels.cu)
    target_compile_definitions(queue PUBLIC USE_CUDA)
    target_link_libraries(queue PUBLIC CUDA::cudart_static)
endif()
