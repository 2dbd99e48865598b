/* Loads the kernels, and finds out whether the GPU is running any. */
#include "config.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/cuda_driver.h"
#include "util/error.h"
#include "util/fallback.h"

enum {
    LONGEST_CENSUS_NS = 10000000
};

extern const char ms_kernel_image[];

/* False only if the program has never made a graph, and so is not capturing one. CUDA numbers
 * graphs from 1, and shows the number when it prints one. */
static bool may_be_capturing(void)
{
    static unsigned long made_here;
    int fd = memfd_create("graph", MFD_CLOEXEC);
    char text[128] = "";
    char path[64];
    CUgraph graph;

    if (fd < 0)
        return true;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (!ms_cu.cuGraphCreate(&graph, 0)) {
        made_here++;
        ms_cu.cuGraphDebugDotPrint(graph, path, 0);
        ms_cu.cuGraphDestroy(graph);
    }

    const char *number = read(fd, text, sizeof text - 1) > 0 ? strstr(text, "cluster_") : NULL;
    close(fd);
    return !number || strtoul(number + strlen("cluster_"), NULL, 10) != made_here;
}

/* The question would spoil a capture. */
CUresult ms_cuda_query_context(CUcontext context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    CUevent event;

    pthread_mutex_lock(&lock);
    bool may_ask = ms_cu.record_context && !may_be_capturing();
    pthread_mutex_unlock(&lock);
    if (!may_ask)
        return CUDA_ERROR_NOT_SUPPORTED;

    struct ms_cuda_scope scope = ms_cuda_enter(context, true);
    CUresult result = ms_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!result) {
        result = ms_cu.record_context(context, event);
        result = result ? result : ms_cu.cuEventQuery(event);
        ms_cu.cuEventDestroy(event);
    }
    ms_cuda_leave(scope);
    return result;
}

/* Asking for an attribute loads the kernel now: a lazy load would be stuck behind a waiting stream.
 */
static CUresult load_kernel(CUmodule module, const char *name, CUfunction *kernel)
{
    int threads;
    CUresult result = ms_cu.cuModuleGetFunction(kernel, module, name);

    return result ? result
                  : ms_cu.cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                                             *kernel);
}

static CUresult load_all(struct ms_cuda_device *gpu)
{
#define NAME(name, kind, parts, flags) #name,
    static const char *const attempts[] = {MS_ATTEMPT_KERNELS(NAME)};
    int architecture = 0;
    int each = 0;

    CUresult result =
        gpu->module ? CUDA_SUCCESS : ms_cu.cuModuleLoadData(&gpu->module, ms_kernel_image);
    result = result ? result : load_kernel(gpu->module, "ms_copy_kernel", &gpu->copy_kernel);
    result = result ? result : load_kernel(gpu->module, "ms_reduce_kernel", &gpu->reduce_kernel);
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts && !result; i++)
        result = load_kernel(gpu->module, attempts[i], &gpu->attempt_kernels[i]);
    result =
        result ? result : load_kernel(gpu->module, "ms_prequest_kernel", &gpu->prequest_kernel);
    result = result ? result : load_kernel(gpu->module, "ms_census_kernel", &gpu->census_kernel);
    if (!result && !gpu->probe)
        result = ms_cu.cuStreamCreateWithPriority(&gpu->probe, CU_STREAM_NON_BLOCKING, 0);
    if (result)
        return result;

    ms_cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, gpu->census_kernel, MS_THREADS, 0);
    gpu->census_blocks =
        (unsigned)(each *
                   ms_cuda_attribute(gpu->ordinal, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    ms_cu.cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, gpu->copy_kernel);
    gpu->overlaps = architecture >= 90;
    return CUDA_SUCCESS;
}

/* Unlike a full GPU, this does not pass, and the user can mend it. */
static void warn_of_misfit(CUresult result)
{
    int driver = 0;

    ms_cu.cuDriverGetVersion(&driver);
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
        ms_fallback_warn(MS_FALLBACK_NO_KERNELS,
                         "the kernels are for " MS_CUDA_ARCHS "; configure --with-cuda-arch for "
                         "this GPU, with CUDA 12 for a V100");
    else if (result != CUDA_ERROR_OUT_OF_MEMORY && driver < CUDA_VERSION)
        ms_fallback_warn(MS_FALLBACK_NO_KERNELS,
                         "the driver is for CUDA %d.%d and too old for kernels from CUDA %d.%d; "
                         "update it, or build mpistream with an older toolkit",
                         driver / 1000, driver % 1000 / 10, CUDA_VERSION / 1000,
                         CUDA_VERSION % 1000 / 10);
}

/* Where CUDA cannot be asked, only the first try takes the risk of waiting. */
int ms_cuda_load(struct ms_device *device, bool may_wait)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUresult work = may_wait ? CUDA_SUCCESS : ms_cuda_query_context(device->context);
    bool is_put_off = work == CUDA_ERROR_NOT_READY || (work && device->has_failed_to_load);
    CUresult result = is_put_off ? CUDA_SUCCESS : load_all((struct ms_cuda_device *)device);

    ms_cuda_leave(scope);
    if (result && !device->has_failed_to_load)
        warn_of_misfit(result);
    return is_put_off ? MPI_ERR_PENDING : ms_cuda_result(result, "loading mpistream's kernels");
}

/* This one spoils no capture: a grid that needs the whole GPU can tell. */
bool ms_cuda_is_idle(struct ms_device *device)
{
    struct ms_cuda_device *gpu = (struct ms_cuda_device *)device;
    struct ms_backoff backoff = {0};

    if (!device->has_kernels || ms_cuda_is_destroyed(device))
        return false;

    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUlaunchConfig config = {gpu->census_blocks, 1, 1, MS_THREADS, 1, 1, 0, gpu->probe, NULL, 0};
    CUresult result = ms_cu.cuStreamQuery(gpu->probe);
    if (!result) {
        *device->is_busy = 0;
        result =
            ms_cu.cuLaunchKernelEx(&config, gpu->census_kernel, (void *[]){&device->is_busy}, NULL);
    }
    while (!result && ms_cu.cuStreamQuery(gpu->probe)) {
        ms_backoff_yield(&backoff);
        if (backoff.since && ms_now_ns() - backoff.since > LONGEST_CENSUS_NS)
            result = CUDA_ERROR_NOT_READY;
    }
    ms_cuda_leave(scope);
    return !result && !*device->is_busy;
}
