/* The benchmark on a CUDA stream. */

#include "bench.h"
#include "device.h"
#include "kernels.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

static struct cudaDeviceProp properties;
static cudaStream_t stream;
static cudaGraphExec_t graph;
static unsigned *matches; /* on the device */

static void check(cudaError_t err)
{
    if (err != cudaSuccess)
        job_abort("CUDA failed: %s", cudaGetErrorString(err));
}

static const char *name(void)
{
    return properties.name;
}

static int memory_id(void)
{
    return properties.pciDomainID << 16 | properties.pciBusID << 8 | properties.pciDeviceID;
}

static size_t memory_used(void)
{
    size_t unused, total;

    check(cudaMemGetInfo(&unused, &total));
    return total - unused;
}

static MPIX_Stream create_stream(void)
{
    MPI_Info info;
    MPIX_Stream ours;

    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &stream, sizeof stream);
    MPIX_Stream_create(info, &ours);
    MPI_Info_free(&info);
    return ours;
}

static void synchronize(void)
{
    check(cudaStreamSynchronize(stream));
}

static void *cuda_stream(void)
{
    return stream;
}

static float *alloc(size_t count)
{
    void *buffer;

    check(cudaMalloc(&buffer, count * sizeof(float)));
    return buffer;
}

static void release(float *buffer)
{
    check(cudaFree(buffer));
}

static float *alloc_pinned(size_t count)
{
    void *buffer;

    check(cudaMallocHost(&buffer, count * sizeof(float)));
    return buffer;
}

static void release_pinned(float *buffer)
{
    check(cudaFreeHost(buffer));
}

static void store(float *cell, float value)
{
    launch_store(cell, value, stream);
}

static void copy(float *to, const float *from, size_t count)
{
    check(cudaMemcpyAsync(to, from, count * sizeof *to, cudaMemcpyDefault, stream));
}

static void pack(float *packed, const float *array, const struct layout *layout)
{
    launch_pack(packed, array, layout, stream);
}

static void unpack(float *array, const float *packed, const struct layout *layout)
{
    launch_unpack(array, packed, layout, stream);
}

static void fill(float *buffer, size_t count, struct pattern pattern)
{
    launch_fill(buffer, count, pattern, stream);
    synchronize();
}

static size_t count_matches(const float *buffer, struct slice slice, struct pattern pattern)
{
    unsigned count;

    check(cudaMemsetAsync(matches, 0, sizeof count, stream));
    launch_count_matches(buffer, slice, pattern, matches, stream);
    check(cudaMemcpyAsync(&count, matches, sizeof count, cudaMemcpyDefault, stream));
    synchronize();
    return count;
}

static void begin_graph(void)
{
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

static void end_graph(void)
{
    cudaGraph_t captured;

    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiate(&graph, captured, 0));
    check(cudaGraphDestroy(captured));
}

static void launch_graph(void)
{
    check(cudaGraphLaunch(graph, stream));
}

static void destroy_graph(void)
{
    check(cudaGraphExecDestroy(graph));
}

static const struct device device_cuda = {
    .name = name,
    .memory_id = memory_id,
    .memory_used = memory_used,
    .create_stream = create_stream,
    .synchronize = synchronize,
    .cuda_stream = cuda_stream,
    .alloc = alloc,
    .free = release,
    .alloc_pinned = alloc_pinned,
    .free_pinned = release_pinned,
    .store = store,
    .copy = copy,
    .pack = pack,
    .unpack = unpack,
    .fill = fill,
    .count_matches = count_matches,
    .begin_graph = begin_graph,
    .end_graph = end_graph,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
};

/* A CUDA-aware MPI does best if the context exists at MPI_Init, so only the launcher can say. */
static long local_rank(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                        "SLURM_LOCALID"};

    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);

        if (value)
            return strtol(value, NULL, 10);
    }
    return 0;
}

const struct device *device_cuda_open(void)
{
    int gpus;

    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)
        return NULL;

    int gpu = (int)(local_rank() % gpus);
    check(cudaSetDevice(gpu));
    check(cudaGetDeviceProperties(&properties, gpu));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc((void **)&matches, sizeof *matches));
    return &device_cuda;
}
