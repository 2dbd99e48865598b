/* Launchers of the benchmark's kernels; struct device says what each does. */

#ifndef MS_BENCH_KERNELS_H
#define MS_BENCH_KERNELS_H

#include "data.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

void launch_store(float *cell, float value, cudaStream_t stream);
void launch_pack(float *packed, const float *array, const struct layout *layout,
                 cudaStream_t stream);
void launch_unpack(float *array, const float *packed, const struct layout *layout,
                   cudaStream_t stream);
void launch_fill(float *buffer, size_t count, struct pattern pattern, cudaStream_t stream);
void launch_count_matches(const float *buffer, struct slice slice, struct pattern pattern,
                          unsigned *matches, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
