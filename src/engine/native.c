/* What the MPI can do with device memory, and when that is safe. */
#include "config.h"

#include "engine/native.h"

#include <dlfcn.h>

#include "device/cpu.h"
#include "engine/engine.h"
#include "transport/endpoint.h"
#include "util/log.h"
#include "util/runtime.h"

enum {
    MPICH_CUDA = 0 /* MPIX_GPU_SUPPORT_CUDA */
};

static atomic_int awareness; /* 1 or -1, once known */

/* MPICH has both queries, and in some builds of 3.4 the second fails an assertion. */
static bool ask_mpi(void)
{
    int (*general)(int kind, int *is_supported) =
        __extension__(int (*)(int, int *)) dlsym(RTLD_NEXT, "MPIX_GPU_query_support");
    int (*for_cuda)(void) =
        __extension__(int (*)(void)) dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
    int is_supported = 0;

    if (general)
        return !general(MPICH_CUDA, &is_supported) && is_supported;
    return for_cuda && for_cuda();
}

bool ms_native_is_aware(void)
{
    if (awareness)
        return awareness > 0;

    awareness = ask_mpi() ? 1 : -1;
    ms_info("the MPI is %sCUDA-aware", awareness > 0 ? "" : "not ");
    if (awareness < 0 && ms_settings.gpudirect.value == MS_ON)
        ms_warn("MPISTREAM_GPUDIRECT is on, but the MPI is not CUDA-aware; messages are staged");
    return awareness > 0;
}

bool ms_native_is_safe(bool blocks)
{
    return !ms_engine.ever_enqueued &&
           (!ms_engine.may_enqueue || (blocks && !ms_runtime_is_concurrent));
}

/* Within a machine the MPI has no network card to use, and would be stuck in its own copies. */
static bool trusts_network(const struct ms_device *device)
{
    return ms_settings.gpudirect.value == MS_ON && device->orders_remote_writes &&
           !ms_settings.pretend_nodes.value && !ms_endpoint_why_hidden;
}

/* Only cudaMalloc memory has an rkey, and a network card can be given no other for certain. */
bool ms_native_takes_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks,
                          bool may_ask)
{
    const struct ms_device *device = buffer->view.device;

    return device && device->ops != &ms_backend_cpu && rkey->id && !buffer->view.layout &&
           buffer->bytes > MS_EAGER_BYTES && ms_settings.gpudirect.value != MS_OFF &&
           (ms_native_is_safe(blocks) || trusts_network(device)) &&
           (may_ask ? ms_native_is_aware() : awareness > 0);
}
