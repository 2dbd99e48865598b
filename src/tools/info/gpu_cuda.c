/* The GPUs and their memory, through the CUDA runtime, as a program would reach them. */

#include "config.h"

#include "info.h"

#include <cuda_runtime_api.h>

static cudaStream_t stream;

static void check(cudaError_t err, const char *doing)
{
    if (err != cudaSuccess)
        fail("CUDA failed while %s: %s", doing, cudaGetErrorString(err));
}

static void describe_stream(MPI_Info info)
{
    MPI_Info_set(info, "type", "cudaStream_t");
    MPIX_Info_set_hex(info, "value", &stream, sizeof stream);
}

static void *alloc(size_t bytes)
{
    void *buffer;

    check(cudaMalloc(&buffer, bytes), "allocating");
    return buffer;
}

static void release(void *buffer)
{
    check(cudaFree(buffer), "freeing");
}

static void copy(void *to, const void *from, size_t bytes)
{
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
    check(cudaStreamSynchronize(stream), "copying");
}

static const struct memory memory_cuda = {describe_stream, alloc, release, copy, copy};

static void find_bus_id(struct gpu *gpu)
{
    if (cudaDeviceGetPCIBusId(gpu->bus_id, sizeof gpu->bus_id, gpu->ordinal) != cudaSuccess)
        snprintf(gpu->bus_id, sizeof gpu->bus_id, "no bus id");
}

static void print_gpu(int ordinal)
{
    struct cudaDeviceProp properties;
    struct gpu gpu = {.ordinal = ordinal};
    char label[32];

    check(cudaGetDeviceProperties(&properties, ordinal), "asking about a GPU");
    find_bus_id(&gpu);
    snprintf(label, sizeof label, "GPU %d", ordinal);
    print_fact(label, "%s, sm_%d%d, %zu MiB, %s", properties.name, properties.major,
               properties.minor, properties.totalGlobalMem >> 20, gpu.bus_id);
}

void gpu_print_all(void)
{
    int driver = 0;
    int count = 0;

    print_fact("Toolkit", "CUDA %d.%d, kernels for %s", CUDART_VERSION / 1000,
               CUDART_VERSION % 1000 / 10, MS_CUDA_ARCHS);
    if (cudaDriverGetVersion(&driver) != cudaSuccess || !driver) {
        print_fact("Driver", "none");
        print_fact("GPUs", "none");
        return;
    }
    print_fact("Driver", "for CUDA %d.%d%s", driver / 1000, driver % 1000 / 10,
               MPIX_Query_cuda_support() ? "" : ", which the library cannot use");

    cudaError_t err = cudaGetDeviceCount(&count);
    if (err != cudaSuccess)
        print_fact("GPUs", "none: %s", cudaGetErrorString(err));
    for (int ordinal = 0; err == cudaSuccess && ordinal < count; ordinal++)
        print_gpu(ordinal);
}

int gpu_count(void)
{
    int count;

    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

void gpu_open(int ordinal, struct gpu *gpu)
{
    gpu->memory = &memory_cuda;
    gpu->ordinal = ordinal;
    find_bus_id(gpu);
    check(cudaSetDevice(ordinal), "selecting a GPU");
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
}
