/* Asks the back ends whose an address is. */
#include "config.h"

#include "device/memory.h"

#include <errno.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include "device/cuda.h"
#include "device/device.h"
#include "device/guarded.h"
#include "util/error.h"
#include "util/log.h"

enum {
    MOST_STACK_BYTES = 8 << 20
};

atomic_bool ms_memory_devices_seen;

static uintptr_t heap_start;
extern void *heap_end __asm__("__curbrk"); /* UCX's hook makes sbrk() slow */

__attribute__((constructor)) static void note_heap(void)
{
    heap_start = (uintptr_t)sbrk(0);
}

bool ms_memory_look_for_devices(void)
{
    if (!ms_cuda_is_initialized())
        return false;
    ms_memory_devices_seen = true;
    return true;
}

/* No device memory can lie in the thread's stack or the C library's heap, and asking CUDA takes
 * longer than a small message. */
static bool is_surely_host(uintptr_t at)
{
    static _Thread_local struct {
        uintptr_t stack, stack_bytes, heap;
    } known;

    if (!known.heap) {
        pthread_attr_t attributes;
        void *stack = NULL;
        size_t bytes = 0;

        if (!pthread_getattr_np(pthread_self(), &attributes)) {
            pthread_attr_getstack(&attributes, &stack, &bytes);
            pthread_attr_destroy(&attributes);
        }
        /* Without a limit, the first thread's stack is said to reach down to the next mapping. */
        known.stack_bytes = MS_MIN(bytes, MOST_STACK_BYTES);
        known.stack = (uintptr_t)stack + bytes - known.stack_bytes;
        known.heap = heap_start;
    }
    return at - known.stack < known.stack_bytes || (at >= known.heap && at < (uintptr_t)heap_end);
}

bool ms_memory_is_device(const void *at)
{
    return !is_surely_host((uintptr_t)at) && (ms_guarded_holds(at) || ms_cuda_holds(at));
}

int ms_memory_query(const void *at, struct ms_memory *memory)
{
    *memory = (struct ms_memory){0};
    if (!ms_memory_has_devices())
        return MPI_SUCCESS;
    return ms_guarded_holds(at) ? ms_guarded_query(at, memory) : ms_cuda_query(at, memory);
}

bool ms_memory_is_readable(const void *at)
{
    char byte;
    struct iovec to = {&byte, 1};
    struct iovec from = {(void *)at, 1};

    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

void ms_memory_rkey(const struct ms_memory *memory, struct ms_rkey *rkey)
{
    struct ms_device *device = memory->device;

    *rkey = (struct ms_rkey){.id = memory->id,
                             .base = (uintptr_t)memory->base,
                             .size = memory->size,
                             .device = (uintptr_t)device,
                             .backend = (uint16_t)device->ops->index,
                             .is_exportable = true};
    if (!device->ops->share(device, memory->base, &rkey->export))
        return;

    const char *cause = ms_error_forget();
    ms_info("peers cannot map the allocation at %p: %s", (void *)memory->base, cause);
    rkey->id = 0;
}
