/* NVTX ranges, in the domain "mpistream". Without a profiler they cost a test of a pointer. */
#ifndef MS_DEVICE_NVTX_H
#define MS_DEVICE_NVTX_H

#include <stdint.h>

/* A range may end on another thread. 0 is no range. */
uint64_t ms_nvtx_begin(const char *name);
void ms_nvtx_end(uint64_t range);

#endif
