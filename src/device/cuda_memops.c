/* cudaMemset and cudaMemcpy may return before the GPU has done them. CUDA has two switches that
 * make these synchronous memory operations wait:
 *
 * - An allocation's attribute. Setting it waits for the operations on that allocation and for
 *   nothing else. It covers neither pools nor VMM, nor a memset from another context.
 * - A context's flag, which covers the rest. Setting it waits for every kernel and spoils any
 *   capture, so we do that only when the context is idle, and until then wait for the default
 *   streams in each call.
 *
 * No known call of the driver's waits for the operations on pool or VMM memory alone, or tells
 * whether a stream holds one. */
#include "config.h"

#include <pthread.h>

#include "device/cuda_driver.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/stall.h"
#include "util/thread.h"
#include "util/wait.h"

enum {
    CTX_SYNC_MEMOPS = 0x80, /* which CUDA 12.0 does not name */
    RETRY_FLAG_NS = 10000000,
    LONGEST_ENQUEUE_NS = 1000000000
};

/* What is known of a context that needs the flag. */
struct context {
    CUcontext handle;
    unsigned long long id;
    CUdevice ordinal;
    bool is_primary;
    CUstream follower; /* a blocking stream, on which an event follows the legacy stream alone */
    atomic_bool was_flagged, was_awaited;
    _Atomic uint64_t next_try;
    struct context *next;
};

static _Atomic(struct context *) contexts; /* never freed, like devices */

static struct context *find(unsigned long long id)
{
    struct context *context = contexts;

    while (context && context->id != id)
        context = context->next;
    return context;
}

static void describe(struct context *context)
{
    struct ms_cuda_scope scope = ms_cuda_enter(context->handle, true);

    ms_cu.cuCtxGetDevice(&context->ordinal);
    context->is_primary = context->handle == ms_cuda_active_primary(context->ordinal);
    if (ms_cu.cuStreamCreateWithPriority(&context->follower, CU_STREAM_DEFAULT, 0))
        context->follower = CU_STREAM_LEGACY; /* a full GPU has no room for a stream */
    ms_cuda_leave(scope);
}

/* NULL if the context has been destroyed. */
static struct context *find_or_add(CUcontext handle)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct context *context = NULL;
    unsigned long long id;

    if (ms_cu.cuCtxGetId(handle, &id) || (context = find(id)))
        return context;

    pthread_mutex_lock(&lock);
    if (!(context = find(id)) && (context = ms_calloc(1, sizeof *context))) {
        context->handle = handle;
        context->id = id;
        context->next = contexts;
        describe(context);
        contexts = context;
    }
    pthread_mutex_unlock(&lock);
    return context;
}

/* cudaSetDeviceFlags clears a primary context's. cuCtxGetFlags would wait for the copies of other
 * threads. */
static bool is_flagged(const struct context *context)
{
    unsigned flags = 0;
    int active;

    if (!context->is_primary)
        return context->was_flagged;
    ms_cu.cuDevicePrimaryCtxGetState(context->ordinal, &flags, &active);
    return flags & CTX_SYNC_MEMOPS;
}

/* A green context has the flag of the primary one, so both have to be idle. */
static bool try_to_flag(struct context *context)
{
    uint64_t now = ms_now_ns();
    unsigned flags;

    if (now < context->next_try)
        return false;

    CUcontext primary = context->is_primary ? NULL : ms_cuda_active_primary(context->ordinal);
    CUresult work = ms_cuda_query_context(context->handle);
    work = work || !primary ? work : ms_cuda_query_context(primary);
    if (work) {
        context->next_try = work == CUDA_ERROR_NOT_SUPPORTED ? UINT64_MAX : now + RETRY_FLAG_NS;
        return false;
    }
    context->was_flagged =
        !ms_cu.cuCtxGetFlags(&flags) && !ms_cu.set_flags(flags | CTX_SYNC_MEMOPS);
    return context->was_flagged;
}

/* For the legacy stream, this asks about all blocking streams, and says no if one is capturing. */
static bool may_query(CUstream stream)
{
    CUstreamCaptureStatus status;

    return !ms_cu.cuStreamIsCapturing(stream, &status) && status == CU_STREAM_CAPTURE_STATUS_NONE;
}

static bool is_pending(CUevent after_legacy)
{
    return ms_cu.cuEventQuery(after_legacy) == CUDA_ERROR_NOT_READY ||
           (may_query(CU_STREAM_PER_THREAD) &&
            ms_cu.cuStreamQuery(CU_STREAM_PER_THREAD) == CUDA_ERROR_NOT_READY);
}

static void report_stall(const struct context *context)
{
    ms_warn("stall: a call on pool, VMM or another context's memory has waited over %zu s for the "
            "default stream of GPU %d, where a cudaMemcpy or cudaMemset may be pending; if work "
            "there waits for this call, call cudaSetDeviceFlags(cudaDeviceSyncMemops) before it",
            ms_settings.stall.value, context->ordinal);
    ms_stall_is_reported();
    ms_stall_conclude();
}

/* An enqueue call gives up: it must not wait for a peer, and its stream does not follow these. */
static void await_default_streams(struct context *context, bool enqueues)
{
    struct ms_backoff backoff = {0};
    CUevent event;

    if ((may_query(CU_STREAM_LEGACY) && !ms_cu.cuStreamQuery(CU_STREAM_LEGACY)) ||
        ms_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
        return;

    uint64_t since = ms_now_ns(); /* 0 once the stall has been reported */
    ms_cu.cuEventRecord(event, context->follower);
    while (is_pending(event) && !(enqueues && ms_now_ns() - since > LONGEST_ENQUEUE_NS)) {
        if (!enqueues && ms_stall_is_due(since)) {
            report_stall(context);
            since = 0;
        }
        ms_backoff_pause(&backoff);
    }
    ms_cu.cuEventDestroy(event);
}

/* True if the context has the flag. An enqueue call waits once, as the first launch of a kernel
 * does. */
static bool sync_context(CUcontext handle, bool enqueues)
{
    struct context *context = find_or_add(handle);

    if (!context || is_flagged(context))
        return context;

    struct ms_cuda_scope scope = ms_cuda_enter(handle, true);
    if (!atomic_exchange(&context->was_awaited, true) || !enqueues)
        await_default_streams(context, enqueues);
    bool has_flag = try_to_flag(context);
    ms_cuda_leave(scope);
    return has_flag;
}

/* A graph runs long after the call, and a blocking stream follows the legacy stream by itself. */
static bool needs_no_sync(const struct ms_place *place)
{
    unsigned flags = CU_STREAM_DEFAULT;

    if (place->is_pending || place->device->ops != &ms_backend_cuda)
        return false;
    if (!place->capture && (uintptr_t)place->queue > (uintptr_t)MS_CUDA_PER_THREAD)
        ms_cu.cuStreamGetFlags(place->queue, &flags);
    return !(flags & CU_STREAM_NON_BLOCKING);
}

void ms_cuda_sync_memops(const struct ms_device *device, const void *at,
                         const struct ms_place *place)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CU_POINTER_ATTRIBUTE_CONTEXT};
    unsigned has_attribute = 0;
    CUcontext owner = NULL;
    CUcontext current = NULL;
    void *answers[] = {&has_attribute, &owner};

    if (device->ops != &ms_backend_cuda || ms_thread_is_ours || (place && needs_no_sync(place)))
        return;

    ms_cu.cuPointerGetAttributes(2, asked, answers, (CUdeviceptr)at);
    ms_cu.cuCtxGetCurrent(&current);
    bool is_covered = !owner && sync_context(device->context, place);
    if (current && current != (owner ? owner : device->context))
        sync_context(current, place);
    if (has_attribute || is_covered)
        return;

    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    ms_cu.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (CUdeviceptr)at);
    ms_cuda_leave(scope);
}
