# A project that names the MPI before mpistream, and links as needed. EXAMPLES is the folder of the
# installed examples.
cmake_minimum_required(VERSION 3.18)
project(awkward C CXX)

find_package(mpistream 0.1 REQUIRED)
find_package(mpistream REQUIRED)
find_package(MPI REQUIRED)
string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--as-needed")
link_libraries(MPI::MPI_CXX mpistream::mpistream ${CMAKE_DL_LIBS} m)

add_executable(plain ../plain.c)

# Makes a Jacobi solver whose sources are all compiled as that language.
function(add_jacobi language suffix)
    foreach(name jacobi queue)
        configure_file(${EXAMPLES}/${name}.c ${name}.${suffix} COPYONLY)
    endforeach()
    add_executable(jacobi_${language} jacobi.${suffix} queue.${suffix} ${ARGN})
    target_include_directories(jacobi_${language} PRIVATE ${EXAMPLES})
endfunction()

add_jacobi(c c)
add_jacobi(cxx cpp)
if(USE_CUDA)
    enable_language(CUDA)
    add_jacobi(nvcc cu ${EXAMPLES}/kernels.cu)
    target_compile_definitions(jacobi_nvcc PRIVATE USE_CUDA)
endif()
