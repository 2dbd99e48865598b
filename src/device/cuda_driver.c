/* Loads the CUDA driver, and holds what every user of it needs. */
#include "config.h"

#include "device/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "device/cuda.h"
#include "util/error.h"
#include "util/log.h"
#include "util/thread.h"

#define QUOTE(name) #name

struct ms_cuda_driver ms_cu;

static atomic_int state;    /* 0 until known, then 1 with a driver and -1 without */
static const char *lacking; /* the first function that the driver does not have */
static char dlopen_error[200];

static _Atomic(CUcontext) lent;

static void bind(void *library, const char *name, void *field)
{
    void *symbol = dlsym(library, name);

    if (!symbol && !lacking)
        lacking = name;
    memcpy(field, &symbol, sizeof symbol);
}

static void load(void)
{
    void *library = dlopen(MS_CUDA_DRIVER, RTLD_NOW | RTLD_LOCAL);

    if (!library) {
        snprintf(dlopen_error, sizeof dlopen_error, "%s", dlerror());
        return;
    }
#define BIND(name) bind(library, QUOTE(name), &ms_cu.name);
    MS_CUDA_CALLS(BIND)
    bind(library, "cuStreamGetCaptureInfo_v2", &ms_cu.get_capture_info);
    bind(library, "cuStreamUpdateCaptureDependencies", &ms_cu.update_dependencies);
    bind(library, "cuMemPrefetchAsync", &ms_cu.prefetch);
    bind(library, "cuDeviceGetUuid_v2", &ms_cu.get_uuid);
    *(void **)&ms_cu.get_contexts = dlsym(library, "cuStreamGetCtx_v2");
    *(void **)&ms_cu.get_resource = dlsym(library, "cuGreenCtxGetDevResource");
    *(void **)&ms_cu.record_context = dlsym(library, "cuCtxRecordEvent");
}

void *ms_cuda_load_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return lacking ? NULL : (void *)(uintptr_t)ms_cu.cuInit;
}

/* The load is silent, since it comes before the settings, and in processes that never call MPI. */
static void report(void)
{
    bool has_driver = ms_cuda_load_driver();

    if (lacking)
        ms_warn("the CUDA driver lacks %s, so only host memory is served; "
                "install a driver for CUDA 12 or later",
                lacking);
    else if (!has_driver)
        ms_info("no CUDA driver: %s", dlopen_error);
    state = has_driver ? 1 : -1;
}

bool ms_cuda_has_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!state)
        pthread_once(&once, report);
    return state > 0;
}

bool ms_cuda_is_initialized(void)
{
    CUcontext context;

    return ms_cuda_has_driver() && ms_cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS;
}

int ms_cuda_attribute(CUdevice ordinal, int which)
{
    int value = 0;

    ms_cu.cuDeviceGetAttribute(&value, (CUdevice_attribute)which, ordinal);
    return value;
}

bool ms_cuda_has_id(CUcontext context, unsigned long long id)
{
    unsigned long long found;

    return !ms_cu.cuCtxGetId(context, &found) && found == id;
}

bool ms_cuda_is_destroyed(const struct ms_device *device)
{
    return !ms_cuda_has_id(device->context, ((const struct ms_cuda_device *)device)->id);
}

CUcontext ms_cuda_active_primary(CUdevice ordinal)
{
    CUcontext context;
    unsigned flags;
    int active = 0;

    if (ms_cu.cuDevicePrimaryCtxGetState(ordinal, &flags, &active) || !active ||
        ms_cu.cuDevicePrimaryCtxRetain(&context, ordinal))
        return NULL;
    ms_cu.cuDevicePrimaryCtxRelease(ordinal);
    return context;
}

static bool may_be_green(CUcontext current)
{
    CUdevice ordinal;

    for (const struct ms_device *device = ms_devices; device; device = device->next)
        if (device->context == current)
            return false;
    return ms_cu.get_contexts && !ms_cu.cuCtxGetDevice(&ordinal) &&
           current != ms_cuda_active_primary(ordinal);
}

/* Only the legacy stream tells, and asking it spoils a capture on any blocking stream. */
CUcontext ms_cuda_whole_context(void **green)
{
    CUcontext current = NULL;
    CUcontext whole;

    ms_cu.cuCtxGetCurrent(&current);
    return may_be_green(current) && !ms_cu.get_contexts(CU_STREAM_LEGACY, &whole, green) ? whole
                                                                                         : current;
}

int ms_cuda_result(CUresult result, const char *doing)
{
    const char *text = NULL;

    if (result == CUDA_SUCCESS)
        return MPI_SUCCESS;
    ms_cu.cuGetErrorString(result, &text);
    return ms_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
                   "CUDA error %d while %s: %s", (int)result, doing, text ? text : "unknown");
}

bool ms_cuda_is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;

    return ms_cu.cuStreamIsCapturing(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

int ms_cuda_synchronize(CUstream stream)
{
    if (ms_cuda_is_capturing(stream))
        return ms_fail(MPI_ERR_OTHER, "this call waits for a stream that is capturing a graph; "
                                      "use its MPIX_*_enqueue form, or end the capture first");
    return ms_cuda_result(ms_cu.cuStreamSynchronize(stream), "synchronizing the stream");
}

struct ms_cuda_scope ms_cuda_enter(void *context, bool relax)
{
    struct ms_cuda_scope scope = {.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current = NULL;

    ms_cu.cuCtxGetCurrent(&current);
    if (current && current != context && !relax)
        current = ms_cuda_whole_context(&(void *){NULL});
    scope.pushed = current != context && ms_cu.cuCtxPushCurrent(context) == CUDA_SUCCESS;
    scope.relaxed = relax && ms_cu.cuThreadExchangeStreamCaptureMode(&scope.mode) == CUDA_SUCCESS;
    return scope;
}

void ms_cuda_leave(struct ms_cuda_scope scope)
{
    CUcontext popped;

    if (scope.relaxed)
        ms_cu.cuThreadExchangeStreamCaptureMode(&scope.mode);
    if (scope.pushed)
        ms_cu.cuCtxPopCurrent(&popped);
}

static void take_lent_context(void)
{
    CUcontext current = NULL;

    if (!ms_cu.cuCtxGetCurrent(&current) && current != lent)
        ms_cu.cuCtxSetCurrent(lent);
}

void ms_cuda_lend_context(const struct ms_device *device)
{
    lent = device->context;
    ms_thread_equipment = take_lent_context;
}
