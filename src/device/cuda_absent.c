/* Stands for the CUDA back end in a build without it. */
#include "config.h"

#include "device/cuda.h"
#include "util/error.h"

static int refuse(void)
{
    return ms_fail(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "mpistream was built without CUDA; configure it --with-cuda, or use a cpu stream");
}

bool ms_cuda_has_driver(void)
{
    return false;
}

bool ms_cuda_is_initialized(void)
{
    return false;
}

bool ms_cuda_has_context(void)
{
    return false;
}

bool ms_cuda_holds(const void *at)
{
    (void)at;
    return false;
}

int ms_cuda_query(const void *at, struct ms_memory *memory)
{
    (void)at, (void)memory;
    return MPI_SUCCESS;
}

int ms_cuda_device_of(void *stream, struct ms_place *place)
{
    (void)stream, (void)place;
    return refuse();
}

int ms_cuda_synchronize_default(void *stream, bool whole_context)
{
    (void)stream, (void)whole_context;
    return MPI_SUCCESS;
}

bool ms_cuda_gain_access(struct ms_device *device, const struct ms_memory *memory, const void *at)
{
    (void)device, (void)memory, (void)at;
    return false;
}

void ms_cuda_sync_memops(const struct ms_device *device, const void *at,
                         const struct ms_place *place)
{
    (void)device, (void)at, (void)place;
}

struct ms_cuda_scope ms_cuda_enter(void *context, bool relax)
{
    (void)context, (void)relax;
    return (struct ms_cuda_scope){0};
}

void ms_cuda_leave(struct ms_cuda_scope scope)
{
    (void)scope;
}

void ms_cuda_lend_context(const struct ms_device *device)
{
    (void)device;
}
