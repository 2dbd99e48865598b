/* Stands between the library and the cpu back end's table, by the linker's --wrap.
 *
 * Each entry of the table that appends to a queue needs a wrapper here, which makes a node of its
 * arguments, and a case in run_node(). One thread at a time uses a capture.
 *
 * It also makes up several GPUs: TEST_GPUS has a letter for each rank's first. */
#include "config.h"

#include "recorder.h"

#include <pthread.h>
#include <unistd.h>

#include "comm/stream.h"
#include "device/device.h"
#include "util/export.h"
#include "util/log.h"
#include "util/memory.h"
#include "vmm.h"

enum kind {
    KERNEL,
    MEMORY_OPERATION,
    HOST_FUNCTION
};

struct callback {
    void (*fn)(void *);
    void *arg;
};

struct node {
    enum kind kind;
    union {
        struct {
            union {
                struct ms_launch launch;
                struct ms_attempt attempt;
                struct ms_prequest_launch prequests;
            };
            bool is_attempt, has_prequests, reduces;
        } kernel;
        struct {
            uint32_t *doorbell, *flag;
            uint32_t value;
        } memory;
        struct callback host;
    };
};

struct test_recording {
    atomic_int refs;
    uint64_t id;
    struct node *nodes;
    size_t node_count, node_room;
    struct callback *objects; /* CUDA's user objects */
    size_t object_count, object_room;
};

/* A queue that is being captured. */
struct member {
    struct ms_link link;
    void *queue;
    struct test_recording *recording;
};

extern const struct ms_backend __real_ms_backend_cpu;
struct ms_backend __wrap_ms_backend_cpu;
void __real_ms_device_open(struct ms_device *device);
int __real_ms_guarded_query(const void *at, struct ms_memory *memory);

static const struct ms_backend *const cpu = &__real_ms_backend_cpu;
static _Thread_local int launches;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_list members;
static atomic_int mappings, refusals;
static atomic_bool holds_unmapping, is_gpu_full;
static struct ms_map owners; /* the devices of allocations that have been moved, by their ids */

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);

    if (!memory)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory for a capture"));
    return memory;
}

static struct test_recording *recording_of(const void *queue)
{
    struct test_recording *recording = NULL;

    pthread_mutex_lock(&lock);
    MS_EACH(link, &members)
        if (MS_CONTAINER(link, struct member, link)->queue == queue)
            recording = MS_CONTAINER(link, struct member, link)->recording;
    pthread_mutex_unlock(&lock);
    return recording;
}

static int run_node(struct ms_device *device, void *queue, const struct node *node)
{
    switch (node->kind) {
    case KERNEL:
        return cpu->launch(
            device, queue,
            &(struct ms_kernel){
                &node->kernel.launch, node->kernel.is_attempt ? &node->kernel.attempt : NULL,
                .blocks = 1, .reduces = node->kernel.reduces,
                .prequests = node->kernel.has_prequests ? &node->kernel.prequests : NULL});
    case MEMORY_OPERATION:
        return cpu->signal(device, queue, node->memory.doorbell, node->memory.flag,
                           node->memory.value);
    case HOST_FUNCTION:
        return cpu->call(device, queue, node->host.fn, node->host.arg);
    }
    abort();
}

static int append(struct ms_device *device, void *queue, struct node node)
{
    struct test_recording *to = recording_of(queue);

    if (!to)
        return run_node(device, queue, &node);
    int err = ms_make_room(&to->nodes, &to->node_room, to->node_count, sizeof node);
    if (!err)
        to->nodes[to->node_count++] = node;
    return err;
}

/* ---- The library's side ---- */

/* A node goes by its number, from 1. */
static void *last_node(struct ms_device *device, void *queue)
{
    (void)device;
    return (void *)(uintptr_t)recording_of(queue)->node_count;
}

static int launch_kernel(struct ms_device *device, void *queue, const struct ms_kernel *kernel)
{
    struct node node = {KERNEL, .kernel.is_attempt = kernel->attempt,
                        .kernel.has_prequests = kernel->prequests,
                        .kernel.reduces = kernel->reduces};

    launches++;
    if (kernel->prequests)
        node.kernel.prequests = *kernel->prequests;
    else if (kernel->attempt)
        memcpy(&node.kernel.attempt, kernel->attempt,
               ms_attempt_bytes(kernel->attempt->part_count));
    else
        node.kernel.launch = *kernel->launch;
    if (!kernel->replaces)
        return append(device, queue, node);
    recording_of(queue)->nodes[(uintptr_t)kernel->replaces - 1] = node;
    return MPI_SUCCESS;
}

/* CUDA makes a node of each half. */
static int signal_and_wait(struct ms_device *device, void *queue, uint32_t *doorbell,
                           uint32_t *flag, uint32_t value)
{
    struct node ring = {MEMORY_OPERATION, .memory = {.doorbell = doorbell}};
    struct node wait = {MEMORY_OPERATION, .memory = {.flag = flag, .value = value}};
    int err = doorbell ? append(device, queue, ring) : MPI_SUCCESS;

    launches++;
    return err || !flag ? err : append(device, queue, wait);
}

static int call(struct ms_device *device, void *queue, void (*fn)(void *), void *arg)
{
    return append(device, queue, (struct node){HOST_FUNCTION, .host = {fn, arg}});
}

static int capture(struct ms_device *device, void *queue, uint64_t *id)
{
    const struct test_recording *recording = recording_of(queue);

    (void)device;
    *id = recording ? recording->id : 0;
    return MPI_SUCCESS;
}

static int bind(struct ms_device *device, void *queue, void (*on_release)(void *), void *arg)
{
    struct test_recording *to = recording_of(queue);

    (void)device;
    if (!to)
        return ms_fail(MPI_ERR_INTERN, "there is no capture to attach an operation to");
    int err = ms_make_room(&to->objects, &to->object_room, to->object_count, sizeof *to->objects);
    if (!err)
        to->objects[to->object_count++] = (struct callback){on_release, arg};
    return err;
}

static int synchronize(struct ms_device *device, void *queue)
{
    return recording_of(queue) ? ms_fail(MPI_ERR_OTHER, "the stream is capturing a graph")
                               : cpu->synchronize(device, queue);
}

static char letter_in(const char *variable)
{
    const char *letters = getenv(variable);

    if (!letters || (size_t)ms_world_rank >= strlen(letters))
        return '\0';
    return letters[ms_world_rank];
}

/* The last byte of an export is spare, and names the GPU. */
static int share(struct ms_device *device, void *base, struct ms_export *export)
{
    int err = cpu->share(device, base, export);

    export->bytes[sizeof export->bytes - 1] = *device->uuid;
    return err;
}

static bool is_cut_off(const struct ms_device *device, const struct ms_export *export)
{
    char owner = export->bytes[sizeof export->bytes - 1];

    return owner != *device->uuid &&
           (owner == TEST_CUT_OFF_GPU || *device->uuid == TEST_CUT_OFF_GPU);
}

/* The first mapping is of a beacon. TEST_BUS has a letter for each rank: with "v" its mappings lead
 * nowhere, with "r" they are refused, and with "o" every other one is open in another context. */
static int map(struct ms_device *device, const struct ms_export *export, void **base)
{
    static atomic_int calls;
    char fault = letter_in("TEST_BUS");

    mappings++;
    if (refusals && refusals--)
        return ms_fail(MPI_ERR_PENDING, "the test refuses a mapping");
    if (fault == 'v' || is_cut_off(device, export))
        return cpu->alloc(device, 64 << 20, base);
    if (fault == 'r' || (fault == 'o' && calls++ % 2))
        return ms_fail(fault == 'r' ? MPI_ERR_OTHER : MPI_ERR_PENDING,
                       "the test refuses a mapping");
    return cpu->map(device, export, base);
}

static void unmap(struct ms_device *device, void *base)
{
    while (holds_unmapping)
        pause();
    cpu->unmap(device, base);
}

static void refuse_mappings(int count)
{
    refusals = count;
}

static void hold_unmapping(void)
{
    holds_unmapping = true;
}

/* TEST_FULL has a letter for each rank: with "k" the kernels find no room, with "d" large device
 * staging finds none, and with "p" large pinned staging. With "b" the GPU is too busy for the
 * kernels. */
static int refuse_if_full(char letter, size_t bytes)
{
    return letter_in("TEST_FULL") == letter && bytes >= 4 << 20
               ? ms_fail(MPI_ERR_NO_MEM, "the test has no room")
               : MPI_SUCCESS;
}

static int load(struct ms_device *device, bool may_wait)
{
    int err = letter_in("TEST_FULL") == 'b' ? MPI_ERR_PENDING : refuse_if_full('k', SIZE_MAX);

    return err || !cpu->load ? err : cpu->load(device, may_wait);
}

static void set_gpu_full(bool is_full)
{
    is_gpu_full = is_full;
}

static int alloc(struct ms_device *device, size_t bytes, void **at)
{
    int err = is_gpu_full ? ms_fail(MPI_ERR_NO_MEM, "the GPU is full") : refuse_if_full('d', bytes);

    return err ? err : cpu->alloc(device, bytes, at);
}

static int pin(struct ms_device *device, void *host, size_t bytes)
{
    int err = refuse_if_full('p', bytes);

    return err ? err : cpu->pin(device, host, bytes);
}

__attribute__((constructor)) static void fill_table(void)
{
    struct ms_backend *table = &__wrap_ms_backend_cpu;

    *table = *cpu;
    table->is_known_to_mpi = getenv("TEST_AWARE_MPI");
    table->vmm = &mock_vmm;
    table->load = load;
    table->alloc = alloc;
    table->pin = pin;
    table->share = share;
    table->map = map;
    table->unmap = unmap;
    table->launch = launch_kernel;
    table->signal = signal_and_wait;
    table->call = call;
    table->capture = capture;
    table->last_node = last_node;
    table->bind = bind;
    table->synchronize = synchronize;
}

/* TEST_SOCKETS has a letter for each rank. With it, only PCIe joins the GPUs. */
static void put_on_pcie(struct ms_device *device)
{
    struct ms_gpu_topology *topology = &device->topology;

    topology->id = (unsigned char)*device->uuid;
    topology->socket = (unsigned char)letter_in("TEST_SOCKETS");
    for (const char *gpu = getenv("TEST_GPUS"); topology->socket && gpu && *gpu; gpu++)
        topology->pcie_peers[topology->pcie_peer_count++] = (unsigned char)*gpu;
}

/* --wrap does not reach the file that defines the table, and that file fills the device. */
void __wrap_ms_device_open(struct ms_device *device)
{
    if (device->ops == cpu) {
        device->ops = &__wrap_ms_backend_cpu;
        *device->uuid = letter_in("TEST_GPUS");
        put_on_pcie(device);
    }
    __real_ms_device_open(device);
}

int __wrap_ms_guarded_query(const void *at, struct ms_memory *memory)
{
    int err = __real_ms_guarded_query(at, memory);
    struct ms_device *owner = err ? NULL : ms_map_get(&owners, memory->id);

    if (owner)
        memory->device = owner;
    if (!err && !memory->exportable)
        memory->is_vmm = mock_vmm.find(memory->device, at, &(struct ms_vmm_piece){0});
    return err;
}

/* ---- The harness's side ---- */

static int count_mappings(void)
{
    return mappings;
}

static int count_launches(void)
{
    return launches;
}

static void move_to_new_gpu(const void *buffer, char gpu)
{
    static struct ms_device devices[8];
    static atomic_int count;
    struct ms_device *device = &devices[count++];
    struct ms_memory memory;

    ms_must(__real_ms_guarded_query(buffer, &memory));
    *device = (struct ms_device){.ops = &__wrap_ms_backend_cpu,
                                 .uuid = {gpu},
                                 .blocks = 1,
                                 .side_by_side = true,
                                 .may_spin = true};
    __real_ms_device_open(device);
    ms_device_load(device, true);
    ms_must(ms_map_put(&owners, memory.id, device));
}

static struct ms_stream *find(MPIX_Stream handle)
{
    struct ms_stream *stream;

    ms_must(ms_stream_find(handle, &stream));
    return stream;
}

static void enter(void *queue, struct test_recording *recording)
{
    struct member *member = allocate(sizeof *member);

    member->queue = queue;
    member->recording = recording;
    pthread_mutex_lock(&lock);
    ms_list_append(&members, &member->link);
    pthread_mutex_unlock(&lock);
}

static void begin(MPIX_Stream stream)
{
    static _Atomic uint64_t last_id;
    struct test_recording *recording = allocate(sizeof *recording);

    ms_device_prepare_capture();
    recording->refs = 1;
    recording->id = ++last_id;
    enter(find(stream)->queue, recording);
}

static bool join(MPIX_Stream joiner, MPIX_Stream stream)
{
    struct test_recording *recording = recording_of(find(stream)->queue);

    if (recording && !recording_of(find(joiner)->queue))
        enter(find(joiner)->queue, recording);
    return recording;
}

static bool own(MPIX_Stream handle, void *memory)
{
    struct ms_stream *stream = find(handle);
    bool capturing = recording_of(stream->queue);

    if (capturing)
        ms_must(bind(stream->device, stream->queue, free, memory));
    return capturing;
}

static struct test_recording *end(MPIX_Stream stream)
{
    struct test_recording *recording = recording_of(find(stream)->queue);

    pthread_mutex_lock(&lock);
    MS_EACH(link, &members) {
        struct member *member = MS_CONTAINER(link, struct member, link);
        if (member->recording != recording)
            continue;
        ms_list_remove(&members, link);
        free(member);
    }
    pthread_mutex_unlock(&lock);
    return recording;
}

static bool are_alike(const struct test_recording *a, const struct test_recording *b)
{
    bool alike = a->node_count == b->node_count;

    for (size_t i = 0; i < a->node_count && alike; i++)
        alike = a->nodes[i].kind == b->nodes[i].kind;
    return alike;
}

static void retain(struct test_recording *recording)
{
    recording->refs++;
}

static void release(struct test_recording *recording)
{
    if (--recording->refs)
        return;
    for (size_t i = 0; i < recording->object_count; i++)
        recording->objects[i].fn(recording->objects[i].arg);
    free(recording->objects);
    free(recording->nodes);
    free(recording);
}

static void end_launch(void *recording)
{
    release(recording);
}

static void launch(struct test_recording *recording, MPIX_Stream handle)
{
    struct ms_stream *stream = find(handle);

    retain(recording);
    for (size_t i = 0; i < recording->node_count; i++)
        ms_must(run_node(stream->device, stream->queue, &recording->nodes[i]));
    ms_must(cpu->call(stream->device, stream->queue, end_launch, recording));
}

MS_EXPORT const struct test_recorder test_recorder = {
    .begin = begin,
    .join = join,
    .own = own,
    .end = end,
    .are_alike = are_alike,
    .launch = launch,
    .retain = retain,
    .release = release,
    .count_mappings = count_mappings,
    .refuse_mappings = refuse_mappings,
    .set_gpu_full = set_gpu_full,
    .hold_unmapping = hold_unmapping,
    .count_launches = count_launches,
    .map_piece = mock_vmm_map,
    .unmap_pieces = mock_vmm_unmap,
    .count_imported = mock_vmm_count_imported,
    .refuse_piece = mock_vmm_refuse,
    .move_to_new_gpu = move_to_new_gpu,
};
