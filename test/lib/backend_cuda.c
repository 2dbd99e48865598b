/* The cuda back end: CUDA streams, and every way of allocating that the library supports. */
#include "backend.h"
#include "cuda_calls.h"

static int device;

static bool start(void)
{
    int devices;

    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0)
        return false;
    device = test_rank % devices;
    CUDA(cudaSetDevice(device));
    CUDA(test_kernels_load());
    return true;
}

static CUmemAllocationProp vmm_properties(void)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
    };
}

static size_t vmm_round_up(size_t bytes)
{
    CUmemAllocationProp properties = vmm_properties();
    size_t unit;

    DRIVER(cuMemGetAllocationGranularity, &unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return (bytes + unit - 1) / unit * unit;
}

static void *vmm_reserve(size_t bytes)
{
    CUdeviceptr address;

    DRIVER(cuMemAddressReserve, &address, bytes, 0, 0, 0);
    return (void *)address;
}

static void map_piece(char *at, size_t bytes, const char *same_as, CUmemAllocationHandleType type)
{
    CUmemAllocationProp properties = vmm_properties();
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;

    properties.requestedHandleTypes = type;
    if (same_as)
        DRIVER(cuMemRetainAllocationHandle, &handle, (void *)same_as);
    else
        DRIVER(cuMemCreate, &handle, bytes, &properties, 0);
    DRIVER(cuMemMap, (CUdeviceptr)at, bytes, 0, handle, 0);
    DRIVER(cuMemRelease, handle);
    DRIVER(cuMemSetAccess, (CUdeviceptr)at, bytes, &access, 1);
}

static void vmm_map(char *at, size_t bytes, const char *same_as)
{
    map_piece(at, bytes, same_as, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

static void vmm_unmap(char *at, size_t bytes)
{
    DRIVER(cuMemUnmap, (CUdeviceptr)at, bytes);
}

static void *alloc(enum test_kind kind, size_t bytes)
{
    void *buffer = NULL;

    switch (kind) {
    case TEST_POOL:
        CUDA(cudaMallocAsync(&buffer, bytes, cudaStreamPerThread));
        CUDA(cudaStreamSynchronize(cudaStreamPerThread));
        break;
    case TEST_PINNED:
        CUDA(cudaMallocHost(&buffer, bytes));
        break;
    case TEST_VMM:
        buffer = vmm_reserve(vmm_round_up(bytes));
        map_piece(buffer, vmm_round_up(bytes), NULL, CU_MEM_HANDLE_TYPE_NONE);
        break;
    case TEST_MANAGED:
        CUDA(cudaMallocManaged(&buffer, bytes, cudaMemAttachGlobal));
        break;
    default:
        CUDA(cudaMalloc(&buffer, bytes));
    }
    return buffer;
}

static void release(enum test_kind kind, void *buffer, size_t bytes)
{
    if (kind == TEST_VMM) {
        vmm_unmap(buffer, vmm_round_up(bytes));
        DRIVER(cuMemAddressFree, (CUdeviceptr)buffer, vmm_round_up(bytes));
    } else if (kind == TEST_PINNED) {
        CUDA(cudaFreeHost(buffer));
    } else {
        CUDA(cudaFree(buffer));
    }
}

static long device_memory(void)
{
    size_t unused, total;

    CUDA(cudaMemGetInfo(&unused, &total));
    return (long)(total - unused);
}

static void copy(void *to, const void *from, size_t bytes)
{
    CUDA(cudaSetDevice(device));
    CUDA(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

static void set(void *buffer, int value, size_t bytes)
{
    CUDA(cudaSetDevice(device));
    CUDA(cudaMemset(buffer, value, bytes));
}

static void describe_stream(void *native, MPI_Info info)
{
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &native, sizeof native);
}

static void *open_stream(void)
{
    cudaStream_t stream;

    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static void close_stream(void *native)
{
    CUDA(cudaStreamDestroy(native));
}

/* CUDA's own wait comes first: what is enqueued must finish without a call of the library. */
static void synchronize(struct test_queue *q)
{
    CUDA(cudaStreamSynchronize(q->native));
    if (q->stream != MPIX_STREAM_NULL)
        OK(MPIX_Stream_synchronize(q->stream));
}

static void depend(struct test_queue *waiter, struct test_queue *signaller)
{
    cudaEvent_t event;

    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CUDA(cudaEventRecord(event, signaller->native));
    CUDA(cudaStreamWaitEvent(waiter->native, event, 0));
    CUDA(cudaEventDestroy(event));
}

/* A new thread starts on device 0, and the special handles name a stream of the current device. */
static void launch(struct test_queue *q, const struct test_job *job, enum test_kind kind)
{
    enum cudaStreamCaptureStatus capture;

    if (device)
        CUDA(cudaSetDevice(device));
    if (kind != TEST_PAGEABLE) {
        CUDA(test_kernels_launch(job, q->native));
        return;
    }
    CUDA(cudaStreamIsCapturing(q->native, &capture));
    CUDA(cudaLaunchHostFunc(q->native, capture ? test_job_run_and_keep : test_job_run_once,
                            test_job_copy(job)));
}

static void launch_new_kernel(struct test_queue *q)
{
    CUDA(test_kernels_launch_new(q->native));
}

static void begin_capture(struct test_queue *q, enum test_capture_mode mode)
{
    static const enum cudaStreamCaptureMode modes[] = {
        [TEST_CAPTURE_GLOBAL] = cudaStreamCaptureModeGlobal,
        [TEST_CAPTURE_THREAD_LOCAL] = cudaStreamCaptureModeThreadLocal,
        [TEST_CAPTURE_RELAXED] = cudaStreamCaptureModeRelaxed,
    };

    CUDA(cudaStreamBeginCapture(q->native, modes[mode]));
}

static struct test_graph *end_capture(struct test_queue *q)
{
    cudaGraph_t graph;
    cudaError_t err = cudaStreamEndCapture(q->native, &graph);

    if (err == cudaErrorStreamCaptureInvalidated) {
        (void)cudaGetLastError();
        return NULL;
    }
    CUDA(err);
    return (struct test_graph *)graph;
}

static struct test_graph *nest(struct test_graph *child)
{
    cudaGraphNode_t before, node;
    cudaGraph_t parent;

    CUDA(cudaGraphCreate(&parent, 0));
    CUDA(cudaGraphAddEmptyNode(&before, parent, NULL, 0));
    CUDA(cudaGraphAddChildGraphNode(&node, parent, &before, 1, (cudaGraph_t)child));
    return (struct test_graph *)parent;
}

static struct test_exec *instantiate(struct test_graph *graph)
{
    cudaGraphExec_t exec;

    CUDA(cudaGraphInstantiate(&exec, (cudaGraph_t)graph, 0));
    return (struct test_exec *)exec;
}

static void update(struct test_exec *exec, struct test_graph *graph)
{
    cudaGraphExecUpdateResultInfo result;

    CUDA(cudaGraphExecUpdate((cudaGraphExec_t)exec, (cudaGraph_t)graph, &result));
}

static void launch_graph(struct test_queue *q, struct test_exec *exec)
{
    CUDA(cudaGraphLaunch((cudaGraphExec_t)exec, q->native));
}

static void destroy_graph(struct test_graph *graph)
{
    CUDA(cudaGraphDestroy((cudaGraph_t)graph));
}

static void destroy_exec(struct test_exec *exec)
{
    CUDA(cudaGraphExecDestroy((cudaGraphExec_t)exec));
}

const struct test_backend test_backend_cuda = {
    .kinds = TEST_MAX_KINDS,
    .start = start,
    .alloc = alloc,
    .free = release,
    .vmm_reserve = vmm_reserve,
    .vmm_map = vmm_map,
    .vmm_unmap = vmm_unmap,
    .device_memory = device_memory,
    .copy = copy,
    .set = set,
    .describe_stream = describe_stream,
    .open = open_stream,
    .close = close_stream,
    .sync = synchronize,
    .depend = depend,
    .launch = launch,
    .launch_new_kernel = launch_new_kernel,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .nest = nest,
    .instantiate = instantiate,
    .update = update,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
    .destroy_exec = destroy_exec,
};
