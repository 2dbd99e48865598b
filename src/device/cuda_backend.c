/* The CUDA back end's table. */
#include "config.h"

#include <string.h>

#include "device/cuda_driver.h"
#include "util/error.h"
#include "util/memory.h"

_Static_assert(sizeof(CUipcMemHandle) <= sizeof(struct ms_export), "an export holds a handle");

static struct ms_cuda_device *cuda(struct ms_device *device)
{
    return (struct ms_cuda_device *)device;
}

static struct ms_cuda_scope enter(struct ms_device *device)
{
    return ms_cuda_enter(device->context, true);
}

static int leave(struct ms_cuda_scope scope, CUresult result, const char *doing)
{
    ms_cuda_leave(scope);
    return ms_cuda_result(result, doing);
}

static int pin(struct ms_device *device, void *host, size_t bytes)
{
    struct ms_cuda_scope scope = enter(device);
    unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;

    return leave(scope, ms_cu.cuMemHostRegister(host, bytes, flags), "pinning staging memory");
}

static void unpin(struct ms_device *device, void *host)
{
    struct ms_cuda_scope scope = enter(device);

    ms_cu.cuMemHostUnregister(host);
    ms_cuda_leave(scope);
}

static int alloc(struct ms_device *device, size_t bytes, void **at)
{
    struct ms_cuda_scope scope = enter(device);
    CUdeviceptr pointer = 0;
    CUresult result = ms_cu.cuMemAlloc(&pointer, bytes);

    *at = (void *)pointer;
    return leave(scope, result, "allocating device memory for staging");
}

static void release(struct ms_device *device, void *at)
{
    struct ms_cuda_scope scope = enter(device);

    ms_cu.cuMemFree((CUdeviceptr)at);
    ms_cuda_leave(scope);
}

static int share(struct ms_device *device, void *base, struct ms_export *export)
{
    struct ms_cuda_scope scope = enter(device);

    return leave(scope, ms_cu.cuIpcGetMemHandle((CUipcMemHandle *)export, (CUdeviceptr)base),
                 "exporting a buffer");
}

static int map(struct ms_device *device, const struct ms_export *export, void **base)
{
    struct ms_cuda_scope scope = enter(device);
    CUipcMemHandle handle;
    CUdeviceptr pointer = 0;

    memcpy(&handle, export, sizeof handle);
    CUresult result =
        ms_cu.cuIpcOpenMemHandle(&pointer, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *base = (void *)pointer;
    int err = leave(scope, result, "mapping a peer's buffer");
    return result == CUDA_ERROR_ALREADY_MAPPED ? MPI_ERR_PENDING : err;
}

static void unmap(struct ms_device *device, void *base)
{
    struct ms_cuda_scope scope = enter(device);

    ms_cu.cuIpcCloseMemHandle((CUdeviceptr)base);
    ms_cuda_leave(scope);
}

/* At the highest priority, since a thread of the program waits for what runs on it. A full GPU may
 * have no room for a stream. */
static int open_queue(struct ms_device *device, void **queue)
{
    struct ms_cuda_scope scope = enter(device);
    CUstream stream = NULL;
    int lowest = 0;
    int highest = 0;

    ms_cu.cuCtxGetStreamPriorityRange(&lowest, &highest);
    CUresult result = ms_cu.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, highest);
    *queue = result ? CU_STREAM_LEGACY : stream;
    return leave(scope, result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result,
                 "creating a stream");
}

static void close_queue(struct ms_device *device, void *queue)
{
    struct ms_cuda_scope scope = enter(device);

    if (queue != CU_STREAM_LEGACY)
        ms_cu.cuStreamDestroy(queue);
    ms_cuda_leave(scope);
}

static int refuse_destroyed(void)
{
    return ms_fail(MPI_ERR_OTHER, "the CUDA context has been destroyed; after cudaDeviceReset, "
                                  "make new streams and communicators");
}

static int check(struct ms_device *device)
{
    if (ms_cuda_is_destroyed(device))
        return refuse_destroyed();
    if (!device->has_kernels) /* then whoever has a copy made waits for it, and hears of errors */
        return MPI_SUCCESS;

    struct ms_cuda_scope scope = enter(device);
    CUresult result = ms_cu.cuStreamQuery(cuda(device)->probe);
    return leave(scope, result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result,
                 "running the program's or our work on the GPU");
}

static CUfunction function_of(const struct ms_cuda_device *device, const struct ms_kernel *kernel)
{
#define TAKES(name, kind, parts, flags) {kind, parts, flags},
    static const struct {
        uint16_t kind, parts, flags;
    } takes[] = {MS_ATTEMPT_KERNELS(TAKES)};
    const struct ms_attempt *attempt = kernel->attempt;
    size_t i = 0;

    if (kernel->prequests)
        return device->prequest_kernel;
    if (!attempt)
        return kernel->reduces ? device->reduce_kernel : device->copy_kernel;
    while (takes[i].kind != attempt->kind || takes[i].parts < attempt->part_count ||
           takes[i].flags & ~attempt->flags)
        i++;
    return device->attempt_kernels[i];
}

static const void *argument_of(const struct ms_kernel *kernel)
{
    if (kernel->prequests)
        return kernel->prequests;
    return kernel->attempt ? (const void *)kernel->attempt : kernel->launch;
}

static void *last_node(struct ms_device *device, void *queue)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);
    CUstreamCaptureStatus status;
    const CUgraphNode *nodes = NULL;
    size_t count = 0;
    CUresult result = ms_cu.get_capture_info(queue, &status, NULL, NULL, &nodes, &count);

    ms_cuda_leave(scope);
    return !result && count == 1 ? nodes[0] : NULL;
}

static _Thread_local struct {
    uint64_t capture;
    void *node;
} latest_start;

/* The graphs of a context share what passes their programmatic edges. So while the source of one
 * runs, even an earlier graph on another stream may stop at an edge of its own. The only kernels
 * that are known not to wait for that graph are our starts. */
static bool may_overlap(struct ms_device *device, void *queue, const struct ms_kernel *kernel)
{
    if (!kernel->capture)
        return cuda(device)->overlaps;
    return cuda(device)->overlaps && latest_start.capture == kernel->capture && latest_start.node &&
           latest_start.node == last_node(device, queue);
}

/* The program may launch its next kernel as a programmatic dependent too. An empty node is the
 * source of no such edge. */
static CUresult capture_empty_node(CUstream stream)
{
    CUstreamCaptureStatus status;
    const CUgraphNode *before = NULL;
    size_t count = 0;
    CUgraphNode empty;
    CUgraph graph;

    CUresult result = ms_cu.get_capture_info(stream, &status, NULL, &graph, &before, &count);
    result = result ? result : ms_cu.cuGraphAddEmptyNode(&empty, graph, before, count);
    return result
               ? result
               : ms_cu.update_dependencies(stream, &empty, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static int launch(struct ms_device *device, void *queue, const struct ms_kernel *kernel)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);
    CUfunction function = function_of(cuda(device), kernel);
    void *args[] = {(void *)argument_of(kernel)};

    if (kernel->replaces) {
        CUDA_KERNEL_NODE_PARAMS node = {function, kernel->blocks,      1, 1, MS_THREADS, 1,
                                        1,        .kernelParams = args};
        return leave(scope, ms_cu.cuGraphKernelNodeSetParams(kernel->replaces, &node),
                     "adding a call to a node of the graph");
    }

    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {kernel->blocks,
                             1,
                             1,
                             MS_THREADS,
                             1,
                             1,
                             0,
                             queue,
                             &overlap,
                             may_overlap(device, queue, kernel)};
    ms_cuda_begin_launch();
    CUresult result =
        ms_cuda_end_launch(ms_cu.cuLaunchKernelEx(&config, function, args, NULL), queue);
    if (kernel->capture && kernel->is_start && !result) {
        latest_start.capture = kernel->capture;
        latest_start.node = last_node(device, queue);
    } else if (kernel->capture && !result) {
        result = capture_empty_node(queue);
    }
    return leave(scope, result, "launching a kernel on the stream");
}

static int signal_and_wait(struct ms_device *device, void *queue, uint32_t *doorbell,
                           uint32_t *flag, uint32_t value)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);
    unsigned flags = CU_STREAM_WAIT_VALUE_GEQ |
                     (device->is_far && device->can_flush ? CU_STREAM_WAIT_VALUE_FLUSH : 0);
    CUresult result =
        doorbell ? ms_cu.cuStreamWriteValue32(queue, (CUdeviceptr)doorbell, 1, 0) : CUDA_SUCCESS;

    if (flag && !result) {
        ms_cuda_begin_launch();
        result = ms_cuda_end_launch(
            ms_cu.cuStreamWaitValue32(queue, (CUdeviceptr)flag, value, flags), queue);
    }
    return leave(scope, result, "putting a wait on the stream");
}

static int copy(struct ms_device *device, void *queue, const struct ms_rows *rows)
{
    struct ms_cuda_scope scope = enter(device);
    CUDA_MEMCPY2D plane = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = (CUdeviceptr)rows->from,
                           .srcPitch = rows->from_pitch,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = (CUdeviceptr)rows->to,
                           .dstPitch = rows->to_pitch,
                           .WidthInBytes = rows->bytes,
                           .Height = rows->count};
    CUresult result = CUDA_SUCCESS;

    /* The driver refuses some pitches, and rows that lie in several allocations. */
    if (rows->count == 1 || ms_cu.cuMemcpy2DAsync(&plane, queue))
        for (size_t i = 0; i < rows->count && !result; i++)
            result =
                ms_cu.cuMemcpyAsync(plane.dstDevice + i * rows->to_pitch,
                                    plane.srcDevice + i * rows->from_pitch, rows->bytes, queue);
    return leave(scope, result, "copying a buffer");
}

static int call(struct ms_device *device, void *queue, void (*fn)(void *), void *arg)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);

    ms_cuda_begin_launch();
    return leave(scope, ms_cuda_end_launch(ms_cu.cuLaunchHostFunc(queue, fn, arg), queue),
                 "enqueueing a host function");
}

static int open_event(struct ms_device *device, void **event)
{
    struct ms_cuda_scope scope = enter(device);

    return leave(scope, ms_cu.cuEventCreate((CUevent *)event, CU_EVENT_DISABLE_TIMING),
                 "creating an event");
}

static void close_event(struct ms_device *device, void *event)
{
    struct ms_cuda_scope scope = enter(device);

    ms_cu.cuEventDestroy(event);
    ms_cuda_leave(scope);
}

static int record(struct ms_device *device, void *queue, void *event)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);

    return leave(scope, ms_cu.cuEventRecord(event, queue), "recording an event on the stream");
}

/* A context takes its events with it. */
static bool has_passed(struct ms_device *device, void *event)
{
    if (ms_cuda_is_destroyed(device))
        return true;

    struct ms_cuda_scope scope = enter(device);
    CUresult result = ms_cu.cuEventQuery(event);
    ms_cuda_leave(scope);
    return !result;
}

/* Only a hint, so a failure does not matter. */
static void prefetch(struct ms_device *device, void *queue, const void *at, size_t bytes)
{
    struct ms_cuda_scope scope = enter(device);

    ms_cu.prefetch((CUdeviceptr)at, bytes, cuda(device)->ordinal, queue);
    ms_cuda_leave(scope);
}

static int capture_info(struct ms_device *device, void *queue, uint64_t *id, CUgraph *graph)
{
    if (ms_cuda_is_destroyed(device))
        return refuse_destroyed();

    struct ms_cuda_scope scope = ms_cuda_enter(device->context, false);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t number = 0;
    CUresult result = ms_cu.get_capture_info(queue, &status, &number, graph, NULL, NULL);

    if (!result && status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *id = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? number + 1 : 0;
    return leave(scope, result, "asking whether the stream is capturing");
}

static int capture(struct ms_device *device, void *queue, uint64_t *id)
{
    return capture_info(device, queue, id, NULL);
}

static bool has_memory_nodes(CUgraph graph)
{
    size_t count = 0;
    bool has = false;

    ms_cu.cuGraphGetNodes(graph, NULL, &count);
    CUgraphNode *nodes = ms_calloc(count, sizeof(CUgraphNode));
    if (!nodes || ms_cu.cuGraphGetNodes(graph, nodes, &count))
        count = 0;
    for (CUgraphNodeType type; count && !has && !ms_cu.cuGraphNodeGetType(nodes[--count], &type);)
        has = type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE;
    free(nodes);
    return has;
}

/* The body of a conditional node refuses them. CUDA has no query for one, but will not clone it.
 * Nor will it clone a graph that has memory nodes, which a body cannot have. */
static bool needs_spin(struct ms_device *device, void *queue)
{
    static _Thread_local uint64_t known_id;
    static _Thread_local bool needs;
    CUgraph graph, clone;
    uint64_t id;

    if (capture_info(device, queue, &id, &graph) || id == known_id)
        return needs;

    struct ms_cuda_scope scope = enter(device);
    CUresult result = ms_cu.cuGraphClone(&clone, graph);
    if (!result)
        ms_cu.cuGraphDestroy(clone);
    needs = result == CUDA_ERROR_NOT_SUPPORTED && !has_memory_nodes(graph);
    known_id = id;
    ms_cuda_leave(scope);
    return needs;
}

static int bind(struct ms_device *device, void *queue, void (*on_release)(void *), void *arg)
{
    CUuserObject object;
    CUgraph graph;
    uint64_t id;

    int err = capture_info(device, queue, &id, &graph);
    if (err)
        return err;

    /* Should the graph refuse the object, it stays unreleased: the caller cleans up itself. */
    struct ms_cuda_scope scope = enter(device);
    CUresult result =
        ms_cu.cuUserObjectCreate(&object, arg, on_release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (!result)
        result = ms_cu.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    return leave(scope, result, "attaching an operation to the graph");
}

static int synchronize(struct ms_device *device, void *queue)
{
    if (ms_cuda_is_destroyed(device))
        return refuse_destroyed();

    struct ms_cuda_scope scope = enter(device);
    int err = ms_cuda_synchronize(queue);
    ms_cuda_leave(scope);
    return err;
}

static void await_graphs(struct ms_device *device)
{
    if (ms_cuda_is_destroyed(device))
        return;

    struct ms_cuda_scope scope = enter(device);
    ms_cu.cuCtxSynchronize();
    ms_cuda_leave(scope);
}

const struct ms_backend ms_backend_cuda = {
    .name = "cuda",
    .index = 1,
    .is_known_to_mpi = true,
    .vmm = &ms_cuda_vmm,
    .pin = pin,
    .unpin = unpin,
    .alloc = alloc,
    .free = release,
    .share = share,
    .unmap = unmap,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .load = ms_cuda_load,
    .check = check,
    .lock_if_idle = ms_cuda_lock_if_idle,
    .unlock = ms_cuda_unlock,
    .map = map,
    .launch = launch,
    .signal = signal_and_wait,
    .copy = copy,
    .call = call,
    .prefetch = prefetch,
    .open_event = open_event,
    .close_event = close_event,
    .record = record,
    .has_passed = has_passed,
    .capture = capture,
    .last_node = last_node,
    .needs_spin = needs_spin,
    .bind = bind,
    .synchronize = synchronize,
    .await_graphs = await_graphs,
};
