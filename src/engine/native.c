/* What the MPI can do with device memory, and when that is safe. */
#include "config.h"

#include "engine/native.h"

#include <pthread.h>

#include "device/cpu.h"
#include "engine/cuda_support.h"
#include "engine/engine.h"
#include "transport/endpoint.h"
#include "util/log.h"
#include "util/runtime.h"

static _Atomic enum ms_cuda_support support;

static enum ms_cuda_support ask_mpi(const void *at)
{
    const char *objection = ms_cuda_support_check_messages(at);

    if (objection) {
        ms_info("the MPI is not CUDA-aware: %s", objection);
        if (ms_settings.gpudirect.value == MS_ON)
            ms_warn("MPISTREAM_GPUDIRECT is on, but messages are staged, since the MPI is not "
                    "CUDA-aware: %s",
                    objection);
        return MS_UNAWARE;
    }
    if ((objection = ms_cuda_support_check_collectives())) {
        ms_info("the MPI is CUDA-aware, but not in collectives: %s", objection);
        return MS_AWARE_IN_MESSAGES;
    }
    ms_info("the MPI is CUDA-aware");
    return MS_AWARE;
}

enum ms_cuda_support ms_native_cuda_support(const struct ms_buffer *buffer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (support == MS_UNASKED) {
        pthread_mutex_lock(&lock);
        if (support == MS_UNASKED)
            support = ask_mpi(buffer->low);
        pthread_mutex_unlock(&lock);
    }
    return support;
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

/* A network card can be given only cudaMalloc memory for certain. */
bool ms_native_takes_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks,
                          bool may_ask)
{
    const struct ms_device *device = buffer->view.device;

    return device && device->ops != &ms_backend_cpu && rkey->is_exportable &&
           !buffer->view.layout && buffer->bytes > MS_EAGER_BYTES &&
           ms_settings.gpudirect.value != MS_OFF &&
           (ms_native_is_safe(blocks) || trusts_network(device)) &&
           (may_ask ? ms_native_cuda_support(buffer) : support) >= MS_AWARE_IN_MESSAGES;
}
