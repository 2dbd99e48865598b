/* The cpu back end's device and queues. */
#include "config.h"

#include "device/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "device/device.h"
#include "device/guarded.h"
#include "util/error.h"
#include "util/memory.h"
#include "util/thread.h"

enum {
    QUEUE_DEPTH = 1 << 15, /* an enqueue blocks while so many items wait, as a launch does */
    FULL_NAP_NS = 1000000,
    YIELDS_BEFORE_SLEEP = 16
};

struct item {
    struct ms_link link;
    void (*fn)(void *);
    void *arg;
    uint32_t *doorbell, *flag;
    uint32_t value;
    uint64_t argument[]; /* of a kernel */
};

struct queue {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_finished;
    struct ms_list items;
    uint64_t awaited;
    _Atomic uint64_t added, finished;
    bool closing;
};

struct event {
    const struct queue *queue;
    uint64_t added;
};

static atomic_int closing_queues;

static void run_launch(void *launch)
{
    ms_cpu_is_plain_copy = true;
    ms_cpu_kernel(launch);
}

static void run_launch_that_reduces(void *launch)
{
    ms_cpu_is_plain_copy = false;
    ms_cpu_kernel(launch);
}

static void run_attempt(void *attempt)
{
    ms_cpu_is_plain_copy = false;
    ms_cpu_attempt(attempt);
}

static void run_prequests(void *launch)
{
    ms_cpu_run_prequests(launch);
}

static void run_signal(void *arg)
{
    struct item *item = arg;
    struct ms_backoff backoff = {0};

    if (item->doorbell)
        __atomic_store_n(item->doorbell, 1, __ATOMIC_RELEASE);
    while (item->flag && (int32_t)(__atomic_load_n(item->flag, __ATOMIC_ACQUIRE) - item->value) < 0)
        ms_backoff_pause(&backoff);
}

/* Called with the lock held. The next item often comes sooner than a sleeping thread would wake. */
static void await_work(struct queue *queue)
{
    pthread_mutex_unlock(&queue->lock);
    for (int i = 0; i < YIELDS_BEFORE_SLEEP && queue->added == queue->finished; i++)
        sched_yield();
    pthread_mutex_lock(&queue->lock);
    while (!queue->items.first && !queue->closing)
        pthread_cond_wait(&queue->has_work, &queue->lock);
}

static void *run_queue(void *arg)
{
    struct queue *queue = arg;

    ms_thread_is_ours = true;
    pthread_mutex_lock(&queue->lock);
    while (queue->items.first || !queue->closing) {
        if (!queue->items.first) {
            await_work(queue);
            continue;
        }
        struct item *item = MS_CONTAINER(queue->items.first, struct item, link);
        ms_list_remove(&queue->items, &item->link);
        pthread_mutex_unlock(&queue->lock);
        item->fn(item->arg);
        free(item);
        pthread_mutex_lock(&queue->lock);
        if (++queue->finished >= queue->awaited) {
            queue->awaited = UINT64_MAX;
            pthread_cond_broadcast(&queue->has_finished);
        }
    }
    pthread_mutex_unlock(&queue->lock);
    free(queue);
    closing_queues--;
    return NULL;
}

/* Called with the lock held. */
static void await(struct queue *queue, uint64_t count)
{
    while (queue->finished < count) {
        queue->awaited = MS_MIN(queue->awaited, count);
        pthread_cond_wait(&queue->has_finished, &queue->lock);
    }
}

static bool is_own_thread(const struct queue *queue)
{
    return pthread_equal(pthread_self(), queue->thread);
}

/* Called with the lock held. It naps, since a wake-up for each free place costs more than an item.
 */
static void await_room(struct queue *queue)
{
    while (queue->added - queue->finished >= QUEUE_DEPTH && !is_own_thread(queue)) {
        pthread_mutex_unlock(&queue->lock);
        nanosleep(&(struct timespec){.tv_nsec = FULL_NAP_NS}, NULL);
        pthread_mutex_lock(&queue->lock);
    }
}

/* Appends a copy of the item. Without an argument, its function gets the kernel's or the item. */
static int append(struct queue *queue, const struct item *head, const void *argument, size_t bytes)
{
    struct item *item = ms_malloc(sizeof *item + bytes);

    if (!item)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for work on a cpu stream");
    *item = *head;
    if (argument)
        item->arg = memcpy(item->argument, argument, bytes);
    else if (item->fn == run_signal)
        item->arg = item;

    pthread_mutex_lock(&queue->lock);
    await_room(queue);
    ms_list_append(&queue->items, &item->link);
    queue->added++;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->has_work);
    return MPI_SUCCESS;
}

static int launch(struct ms_device *device, void *queue, const struct ms_kernel *kernel)
{
    (void)device;
    if (kernel->prequests)
        return append(queue, &(struct item){.fn = run_prequests}, kernel->prequests,
                      sizeof *kernel->prequests);
    if (kernel->attempt)
        return append(queue, &(struct item){.fn = run_attempt}, kernel->attempt,
                      ms_attempt_bytes(kernel->attempt->part_count));
    return append(queue,
                  &(struct item){.fn = kernel->reduces ? run_launch_that_reduces : run_launch},
                  kernel->launch, sizeof *kernel->launch);
}

static int signal_and_wait(struct ms_device *device, void *queue, uint32_t *doorbell,
                           uint32_t *flag, uint32_t value)
{
    (void)device;
    return append(
        queue, &(struct item){.fn = run_signal, .doorbell = doorbell, .flag = flag, .value = value},
        NULL, 0);
}

/* Only private queues get these, and have nothing before them. */
static int copy(struct ms_device *device, void *queue, const struct ms_rows *rows)
{
    (void)device, (void)queue;
    for (size_t i = 0; i < rows->count; i++)
        memmove(ms_guarded_open((uintptr_t)rows->to + i * rows->to_pitch),
                ms_guarded_open((uintptr_t)rows->from + i * rows->from_pitch), rows->bytes);
    return MPI_SUCCESS;
}

static int call(struct ms_device *device, void *queue, void (*fn)(void *), void *arg)
{
    (void)device;
    return append(queue, &(struct item){.fn = fn, .arg = arg}, NULL, 0);
}

static int open_event(struct ms_device *device, void **event)
{
    (void)device;
    *event = ms_malloc(sizeof(struct event));
    return *event ? MPI_SUCCESS : ms_fail(MPI_ERR_NO_MEM, "no host memory for an event");
}

static void close_event(struct ms_device *device, void *event)
{
    (void)device;
    free(event);
}

static int record(struct ms_device *device, void *handle, void *event)
{
    struct queue *queue = handle;

    (void)device;
    pthread_mutex_lock(&queue->lock);
    *(struct event *)event = (struct event){queue, queue->added};
    pthread_mutex_unlock(&queue->lock);
    return MPI_SUCCESS;
}

static bool has_passed(struct ms_device *device, void *handle)
{
    const struct event *event = handle;

    (void)device;
    return event->queue->finished >= event->added;
}

static int synchronize(struct ms_device *device, void *handle)
{
    struct queue *queue = handle;

    (void)device;
    if (is_own_thread(queue))
        return ms_fail(MPI_ERR_OTHER, "a host function cannot wait for its own stream; "
                                      "use a communicator without that stream");
    pthread_mutex_lock(&queue->lock);
    await(queue, queue->added);
    pthread_mutex_unlock(&queue->lock);
    return MPI_SUCCESS;
}

static int open_queue(struct ms_device *device, void **out)
{
    struct queue *queue = ms_malloc(sizeof *queue);

    (void)device;
    if (!queue)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a cpu stream");
    *queue = (struct queue){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .has_work = PTHREAD_COND_INITIALIZER,
                            .has_finished = PTHREAD_COND_INITIALIZER,
                            .awaited = UINT64_MAX};
    int err = ms_thread_start("mpistream-cpu", run_queue, queue, &queue->thread);
    if (err)
        free(queue);
    else
        *out = queue;
    return err;
}

/* Does not wait: the thread does what is left, and frees the queue. */
static void close_queue(struct ms_device *device, void *handle)
{
    struct queue *queue = handle;

    (void)device;
    closing_queues++;
    pthread_detach(queue->thread);
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&queue->lock);
}

void ms_cpu_await_closed_queues(void)
{
    struct ms_backoff backoff = {0};

    while (closing_queues)
        ms_backoff_pause(&backoff);
}

static int pin(struct ms_device *device, void *host, size_t bytes)
{
    (void)device, (void)host, (void)bytes;
    return MPI_SUCCESS;
}

static void unpin(struct ms_device *device, void *host)
{
    (void)device, (void)host;
}

/* A limit on the address space may rule guarded memory out. Host memory serves as well, except that
 * peers cannot map it. */
static int alloc(struct ms_device *device, size_t bytes, void **at)
{
    int err = ms_guarded_alloc(bytes, true, at);

    (void)device;
    if (!err || ms_guarded_base || posix_memalign(at, (size_t)getpagesize(), bytes))
        return err;
    ms_error_forget();
    return MPI_SUCCESS;
}

static void release(struct ms_device *device, void *base)
{
    (void)device;
    if (ms_guarded_holds(base))
        ms_guarded_free(base);
    else
        free(base);
}

static int share(struct ms_device *device, void *base, struct ms_export *export)
{
    (void)device;
    return ms_guarded_share(base, export);
}

static int map(struct ms_device *device, const struct ms_export *export, void **base)
{
    (void)device;
    return ms_guarded_map(export, base);
}

static int check(struct ms_device *device)
{
    (void)device;
    return MPI_SUCCESS;
}

/* Giving memory back waits for no queue. */
static bool lock_if_idle(struct ms_device *device)
{
    return device;
}

static void unlock(struct ms_device *device)
{
    (void)device;
}

static int capture(struct ms_device *device, void *queue, uint64_t *id)
{
    (void)device, (void)queue;
    *id = 0;
    return MPI_SUCCESS;
}

/* It has no managed memory to prefetch, and no graphs to bind to. */
const struct ms_backend ms_backend_cpu = {
    .name = "cpu",
    .index = 0,
    .pin = pin,
    .unpin = unpin,
    .alloc = alloc,
    .free = release,
    .share = share,
    .unmap = release,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .check = check,
    .lock_if_idle = lock_if_idle,
    .unlock = unlock,
    .map = map,
    .launch = launch,
    .signal = signal_and_wait,
    .copy = copy,
    .call = call,
    .open_event = open_event,
    .close_event = close_event,
    .record = record,
    .has_passed = has_passed,
    .capture = capture,
    .synchronize = synchronize,
};

struct ms_device *ms_cpu_device(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct ms_device cpu;

    if (ms_device_newest(ms_backend_cpu.index) && cpu.has_kernels)
        return &cpu;
    pthread_mutex_lock(&lock);
    if (!ms_device_newest(ms_backend_cpu.index)) {
        /* Only a test's copy of /sys has this address. */
        cpu = (struct ms_device){.ops = &ms_backend_cpu,
                                 .address = "cpu",
                                 .blocks = 1,
                                 .side_by_side = true,
                                 .may_spin = true};
        ms_device_open(&cpu);
    }
    ms_device_load(&cpu, true);
    pthread_mutex_unlock(&lock);
    return &cpu;
}
