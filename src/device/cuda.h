/* What the rest of the library may ask of CUDA. Without CUDA or a driver, there is none. */
#ifndef MS_DEVICE_CUDA_H
#define MS_DEVICE_CUDA_H

#include "device/buffer.h"

#define MS_CUDA_DRIVER "libcuda.so.1"

/* The values of cudaStreamLegacy and cudaStreamPerThread. */
#define MS_CUDA_LEGACY ((void *)1)
#define MS_CUDA_PER_THREAD ((void *)2)

/* For interpose/driver.c. The first gives an address in the driver, or NULL without a usable one.
 * The next two give the wrapper of a function of the driver's, or 0: by its name, and from then on
 * by its address too. The last is for a library that is loaded after the driver. */
void *ms_cuda_load_driver(void);
uintptr_t ms_cuda_wrap(const char *name, uintptr_t bare);
uintptr_t ms_cuda_wrapper_of(uintptr_t bare);
void ms_cuda_note_earlier_memops(void);

/* None of these four initializes CUDA. */
bool ms_cuda_has_driver(void);
bool ms_cuda_is_initialized(void);
bool ms_cuda_holds(const void *at);
int ms_cuda_query(const void *at, struct ms_memory *memory);

/* Sets the device and the blocks of a stream. A default stream has the thread's context, or the one
 * that the CUDA runtime would give the thread. */
int ms_cuda_device_of(void *stream, struct ms_place *place);

/* Whether the process has a context that a default stream could have work in. */
bool ms_cuda_has_context(void);

/* Waits for a default stream, or for the whole context, if there is one. */
int ms_cuda_synchronize_default(void *stream, bool whole_context);

/* Whether kernels on device can be made to reach an address in another context's memory. */
bool ms_cuda_gain_access(struct ms_device *device, const struct ms_memory *memory, const void *at);

/* Waits for the program's calls of cudaMemcpy and cudaMemset on the memory at an address of the
 * device's, and makes later ones wait by themselves. An enqueue call gives its place. */
void ms_cuda_sync_memops(const struct ms_device *device, const void *at,
                         const struct ms_place *place);

/* For memory that the MPI gets: any of our threads may go on with that operation, so they all get
 * the device's context. */
void ms_cuda_lend_context(const struct ms_device *device);

/* Makes a context current. With relax, also lets the thread allocate and synchronize while the
 * program captures a graph. Without, a green context of it will do, and keeps its default stream.
 */
struct ms_cuda_scope {
    bool pushed, relaxed;
    unsigned mode;
};

struct ms_cuda_scope ms_cuda_enter(void *context, bool relax);
void ms_cuda_leave(struct ms_cuda_scope scope);

#endif
