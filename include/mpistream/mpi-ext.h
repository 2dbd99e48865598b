/* The MPI's own mpi-ext.h, where it has one, with CUDA awareness turned on. */
#pragma GCC system_header
#include "../mpistream.h"

#if __has_include_next(<mpi-ext.h>)
#undef MPIX_CUDA_AWARE_SUPPORT
#include_next <mpi-ext.h>
#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1
#endif
