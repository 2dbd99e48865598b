/* The benchmark's kernels: a step's tiny producer, packing by hand, filling and checking. */

#include "kernels.h"

namespace
{

constexpr unsigned threads = 256;
constexpr unsigned sweep_blocks = 1024;

__device__ unsigned thread_index()
{
    return blockIdx.x * threads + threadIdx.x;
}

/* A thread for each float, and a row of blocks for each slice. */
dim3 grid_of(const layout *all)
{
    return dim3((slice_size(&all->slices[0]) + threads - 1) / threads, all->count);
}

__global__ void store(float *cell, float value)
{
    *cell = value;
}

__global__ void pack(float *packed, const float *array, const __grid_constant__ layout all)
{
    const slice *part = &all.slices[blockIdx.y];
    unsigned i = thread_index();

    if (i < slice_size(part))
        packed[blockIdx.y * slice_size(part) + i] = array[slice_at(part, i)];
}

__global__ void unpack(float *array, const float *packed, const __grid_constant__ layout all)
{
    const slice *part = &all.slices[blockIdx.y];
    unsigned i = thread_index();

    if (i < slice_size(part))
        array[slice_at(part, i)] = packed[blockIdx.y * slice_size(part) + i];
}

__global__ void fill(float *buffer, size_t count, pattern values)
{
    for (size_t i = thread_index(); i < count; i += sweep_blocks * threads)
        buffer[i] = pattern_at(&values, i);
}

__global__ void count_matches(const float *buffer, slice part, pattern values, unsigned *matches)
{
    unsigned mine = 0;

    for (size_t i = thread_index(); i < slice_size(&part); i += sweep_blocks * threads) {
        size_t at = slice_at(&part, i);

        mine += buffer[at] == pattern_at(&values, at);
    }
    if (mine)
        atomicAdd(matches, mine);
}

} // namespace

void launch_store(float *cell, float value, cudaStream_t stream)
{
    store<<<1, 1, 0, stream>>>(cell, value);
}

void launch_pack(float *packed, const float *array, const layout *all, cudaStream_t stream)
{
    pack<<<grid_of(all), threads, 0, stream>>>(packed, array, *all);
}

void launch_unpack(float *array, const float *packed, const layout *all, cudaStream_t stream)
{
    unpack<<<grid_of(all), threads, 0, stream>>>(array, packed, *all);
}

void launch_fill(float *buffer, size_t count, pattern values, cudaStream_t stream)
{
    fill<<<sweep_blocks, threads, 0, stream>>>(buffer, count, values);
}

void launch_count_matches(const float *buffer, slice part, pattern values, unsigned *matches,
                          cudaStream_t stream)
{
    count_matches<<<sweep_blocks, threads, 0, stream>>>(buffer, part, values, matches);
}
