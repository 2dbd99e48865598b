/* Finds a context idle, and keeps it so.
 *
 * Loading kernels, freeing memory and closing a mapping all wait for the context's work, and
 * meanwhile CUDA lets no thread launch more. Work that waits for a later launch would never end.
 * So all launches share a lock, which the library takes for itself before it looks. */
#include "config.h"

#include <pthread.h>

#include "device/cuda_driver.h"

static pthread_rwlock_t launches = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int captures;

void ms_cuda_begin_launch(void)
{
    pthread_rwlock_rdlock(&launches);
}

/* A driver that cannot be asked about a whole context is asked about each stream. */
CUresult ms_cuda_end_launch(CUresult result, CUstream stream)
{
    if (!result && !ms_cu.record_context)
        ms_cuda_add_pending(stream, MS_PENDING_LAUNCH);
    pthread_rwlock_unlock(&launches);
    return result;
}

void ms_cuda_add_capture(void)
{
    ms_device_prepare_capture();
    pthread_rwlock_rdlock(&launches);
    captures++;
    pthread_rwlock_unlock(&launches);
}

/* One that began before the library was loaded has not been counted. */
void ms_cuda_remove_capture(void)
{
    if (captures)
        captures--;
}

/* The question would spoil a capture. */
static bool has_work(CUcontext context)
{
    CUevent event;

    if (captures)
        return true;
    if (!ms_cu.record_context)
        return ms_cuda_has_pending(MS_PENDING_LAUNCH, NULL);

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

/* A launch keeps the lock while it waits for room in its stream. */
bool ms_cuda_lock_if_idle(struct ms_device *device)
{
    if (ms_cuda_is_destroyed(device) || pthread_rwlock_trywrlock(&launches))
        return false;
    if (!has_work(device->context))
        return true;
    ms_cuda_unlock(device);
    return false;
}

void ms_cuda_unlock(struct ms_device *device)
{
    (void)device;
    pthread_rwlock_unlock(&launches);
}
