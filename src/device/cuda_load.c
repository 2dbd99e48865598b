/* Loads the kernels. */
#include "config.h"

#include "device/cuda_driver.h"
#include "util/error.h"
#include "util/fallback.h"

extern const char ms_kernel_image[];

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

    CUresult result =
        gpu->module ? CUDA_SUCCESS : ms_cu.cuModuleLoadData(&gpu->module, ms_kernel_image);
    result = result ? result : load_kernel(gpu->module, "ms_copy_kernel", &gpu->copy_kernel);
    result = result ? result : load_kernel(gpu->module, "ms_reduce_kernel", &gpu->reduce_kernel);
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts && !result; i++)
        result = load_kernel(gpu->module, attempts[i], &gpu->attempt_kernels[i]);
    result =
        result ? result : load_kernel(gpu->module, "ms_prequest_kernel", &gpu->prequest_kernel);
    if (!result && !gpu->probe)
        result = ms_cu.cuStreamCreateWithPriority(&gpu->probe, CU_STREAM_NON_BLOCKING, 0);
    if (result)
        return result;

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

int ms_cuda_load(struct ms_device *device, bool may_wait)
{
    if (!may_wait && !ms_cuda_lock_if_idle(device))
        return MPI_ERR_PENDING;

    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUresult result = load_all((struct ms_cuda_device *)device);
    ms_cuda_leave(scope);
    if (!may_wait)
        ms_cuda_unlock(device);
    if (result && !device->has_failed_to_load)
        warn_of_misfit(result);
    return ms_cuda_result(result, "loading mpistream's kernels");
}
