/* The examples' kernels: their arguments, and for CUDA their launchers. */

#ifndef KERNELS_H
#define KERNELS_H

#include <stddef.h>

/* Rows first to last of two grids, without their first and last columns. */
struct sweep {
    double *next;
    const double *now;
    int width, first, last;
    double *residual;
};

/* data[i] = data[i] * factor + offset */
struct scaling {
    float *data;
    size_t count;
    float factor, offset;
};

#ifdef USE_CUDA
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets each cell of next to the mean of its neighbours in now. */
void launch_relax(struct sweep sweep, cudaStream_t stream);
/* Sets *residual to the largest difference between next and now. */
void launch_residual(struct sweep sweep, cudaStream_t stream);
void launch_scale(struct scaling scaling, cudaStream_t stream);

/* The blocks of these wait for each other, and for those of other ranks. */
struct jacobi;
struct cg;
void launch_jacobi(const struct jacobi *jacobi, int blocks, cudaStream_t stream);
void launch_cg(const struct cg *cg, int blocks, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif

#endif
