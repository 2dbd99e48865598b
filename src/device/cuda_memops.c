/* cudaMemset and cudaMemcpy may return before the GPU has done them. The first call on a buffer
 * waits for those on it and for nothing else, and later ones then wait by themselves.
 *
 * Setting an allocation's CU_POINTER_ATTRIBUTE_SYNC_MEMOPS does just that, for the operations of
 * the context that owns it. The wrappers do it for other contexts, and for pool and VMM memory,
 * which has no owner. CUDA's own switch for those, a context's flag, waits for every kernel. */
#include "config.h"

#include "device/cuda_driver.h"
#include "util/log.h"
#include "util/stall.h"
#include "util/thread.h"
#include "util/wait.h"

struct allocation {
    bool is_on_device;
    bool has_attribute;
    CUcontext owner;
    uintptr_t key; /* of the pending operations on it */
};

static atomic_bool has_used_unowned, has_missed_memops, has_missed_several_contexts;

/* An operation on VMM memory may cross the end of a reserved range. */
static struct allocation allocation_at(CUdeviceptr at)
{
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,    CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    unsigned type = 0;
    unsigned managed = 0;
    unsigned has_attribute = 0;
    CUcontext owner = NULL;
    CUmemoryPool pool = NULL;
    uintptr_t base = 0;
    void *answers[] = {&type, &managed, &has_attribute, &owner, &pool, &base};

    if (at)
        ms_cu.cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, answers, at);
    return (struct allocation){.is_on_device = type == CU_MEMORYTYPE_DEVICE || managed,
                               .has_attribute = has_attribute,
                               .owner = owner,
                               .key = owner || pool ? base : MS_PENDING_UNOWNED};
}

static void note_end(CUstream stream, CUdeviceptr at)
{
    struct allocation end = allocation_at(at);
    CUcontext current = NULL;

    ms_cu.cuCtxGetCurrent(&current);
    if (!end.is_on_device || end.owner == current)
        return;
    if (!(end.owner ? end.has_attribute : has_used_unowned)) {
        ms_cuda_add_pending(stream, end.key);
    } else if (!ms_cuda_is_capturing(stream)) {
        struct ms_cuda_scope scope = ms_cuda_enter(current, true);
        ms_cu.cuStreamSynchronize(stream);
        ms_cuda_leave(scope);
    }
}

void ms_cuda_note_memop(CUstream stream, CUdeviceptr to, CUdeviceptr from)
{
    note_end(stream, to);
    note_end(stream, from);
}

/* An event on the legacy stream follows the per-thread default streams too. */
static void note_default_streams(CUcontext context)
{
    static CUcontext first;

    if (!context)
        return;
    first = first ? first : context;
    if (context != first)
        has_missed_several_contexts = true;

    struct ms_cuda_scope scope = ms_cuda_enter(context, true);
    ms_cuda_add_pending(CU_STREAM_LEGACY, MS_PENDING_EARLIER);
    ms_cuda_leave(scope);
}

void ms_cuda_note_earlier_memops(void)
{
    CUcontext current = NULL;
    int count = 0;

    has_missed_memops = !ms_cu.cuCtxGetCurrent(&current);
    note_default_streams(current);
    ms_cu.cuDeviceGetCount(&count);
    for (CUdevice ordinal = 0; ordinal < count; ordinal++)
        note_default_streams(ms_cuda_active_primary(ordinal));
}

void ms_cuda_note_earlier_memops_of(const struct ms_cuda_device *device)
{
    if (has_missed_memops && device->base.context != ms_cuda_active_primary(device->ordinal))
        note_default_streams(device->base.context);
}

static CUstream stream_of(const struct ms_place *place)
{
    return place && place->queue && place->device->ops == &ms_backend_cuda ? place->queue : NULL;
}

/* A graph runs long after the call, and a blocking stream follows the legacy stream by itself. */
static bool needs_no_sync(const struct ms_place *place)
{
    unsigned flags = CU_STREAM_DEFAULT;

    if (!place->capture && (uintptr_t)place->queue > (uintptr_t)MS_CUDA_PER_THREAD)
        ms_cu.cuStreamGetFlags(place->queue, &flags);
    return !(flags & CU_STREAM_NON_BLOCKING);
}

static void report_stall(void)
{
    ms_warn("stall: a call has waited over %zu s for a default stream, which may have a cudaMemcpy "
            "or cudaMemset of its buffer; likely the work ahead of that waits for this call",
            ms_settings.stall.value);
    ms_stall_is_reported();
    ms_stall_conclude();
}

static void await_pending(uintptr_t key, CUstream follower)
{
    struct ms_backoff backoff = {0};

    if (!ms_cuda_has_pending(key, follower))
        return;
    for (uint64_t since = ms_now_ns(); ms_cuda_has_pending(key, follower);) {
        if (ms_stall_is_due(since)) {
            report_stall();
            since = 0;
        }
        ms_backoff_pause(&backoff);
    }
}

void ms_cuda_sync_memops(const struct ms_device *device, const void *at,
                         const struct ms_place *place)
{
    CUstream stream = stream_of(place);

    if (device->ops != &ms_backend_cuda || ms_thread_is_ours || (stream && needs_no_sync(place)))
        return;

    struct allocation used = allocation_at((CUdeviceptr)at);
    if (has_missed_memops && (!used.owner || has_missed_several_contexts))
        await_pending(MS_PENDING_EARLIER, used.owner ? NULL : stream);
    if (!used.owner) {
        if (!has_used_unowned)
            has_used_unowned = true;
        await_pending(used.key, stream);
        await_pending(MS_PENDING_UNOWNED, stream);
    } else if (!used.has_attribute) {
        await_pending(used.key, NULL);

        struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
        ms_cu.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                    (CUdeviceptr)at);
        ms_cuda_leave(scope);
    }
}
