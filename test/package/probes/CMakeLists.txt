# A project that knows only MPICH's streams, and probes for them. Its MPI is the library's compilers:
# either they are the project's own, or find_package(MPI) is pointed at them.
cmake_minimum_required(VERSION 3.18)
project(probes C CXX)

include(CheckCXXSymbolExists)
include(CheckFunctionExists)
include(CheckSymbolExists)

find_package(MPI REQUIRED)

set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_C)
check_symbol_exists(MPIX_Allreduce_enqueue mpi.h SYMBOL_IN_C)
check_symbol_exists(MPIX_CUDA_AWARE_SUPPORT "mpi.h;mpi-ext.h" MACRO_IN_C)
check_symbol_exists(MPISTREAM_VERSION_MAJOR mpi.h OUR_HEADER) # a newer MPICH has the calls itself

# Older projects use the variables, which have the libraries without the linker's flags.
set(CMAKE_REQUIRED_INCLUDES ${MPI_CXX_INCLUDE_DIRS})
set(CMAKE_REQUIRED_LIBRARIES ${MPI_CXX_LIBRARIES})
check_cxx_symbol_exists(MPIX_Allreduce_enqueue mpi.h SYMBOL_IN_CXX)
check_function_exists(MPIX_Stream_comm_create FUNCTION)

foreach(probe SYMBOL_IN_C MACRO_IN_C OUR_HEADER SYMBOL_IN_CXX FUNCTION)
    if(NOT ${probe})
        message(SEND_ERROR "The probe ${probe} has failed")
    endif()
endforeach()

# These check that a program's calls reach the library.
configure_file(../plain.c plain.cpp COPYONLY)
add_executable(plain_c ../plain.c)
add_executable(plain_cxx plain.cpp)
target_link_libraries(plain_c MPI::MPI_C ${CMAKE_DL_LIBS})
target_link_libraries(plain_cxx MPI::MPI_CXX ${CMAKE_DL_LIBS})
