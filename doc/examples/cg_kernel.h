/* The whole solve of cg.c as one kernel. */

#ifndef CG_KERNEL_H
#define CG_KERNEL_H

#include "grid.h"

struct cg_scalars {
    double own_sum, sum; /* the input and the output of the allreduce */
    int iterations, error;
};

/* At first x is 0, and the residual r and the direction p are the right side. The first and last
 * columns stay 0. */
struct cg {
    double *x, *r, *p, *ap;
    struct cg_scalars *scalars;
    struct halo halo; /* of p */
    MPIX_Prequest allreduce;
    int width, rows, max_iterations;
    double tolerance; /* of the residual's norm, against the first */
};

/* For all threads of the grid, on all ranks. They all get the same bits, and so stop together. */
KERNEL_CODE double sum_everywhere(const struct cg *cg, double term)
{
    const struct place at = own_place();

    add_up(&cg->scalars->own_sum, term);
    sync_grid();
    if (at.block == 0) {
        keep_error(&cg->scalars->error, MPIX_Pstart(cg->allreduce));
        keep_error(&cg->scalars->error, MPIX_Pwait(cg->allreduce));
        if (at.thread == 0)
            cg->scalars->own_sum = 0;
    }
    sync_grid();
    return cg->scalars->sum;
}

KERNEL_CODE double laplacian(const double *p, int width, size_t i)
{
    if (i % width == 0 || (i + 1) % width == 0)
        return 0;
    return 4 * p[i] - p[i - 1] - p[i + 1] - p[i - width] - p[i + width];
}

KERNEL_CODE void cg_solve(const struct cg *cg)
{
    const struct place at = own_place();
    const size_t first = (size_t)cg->width + (size_t)at.block * at.threads + at.thread;
    const size_t end = (size_t)(cg->rows + 1) * cg->width, stride = (size_t)at.blocks * at.threads;
    double term = 0;
    int iteration = 0;

    for (size_t i = first; i < end; i += stride)
        term += cg->r[i] * cg->r[i];
    double rr = sum_everywhere(cg, term);
    const double goal = rr * cg->tolerance * cg->tolerance;

    for (; iteration < cg->max_iterations && rr > goal; iteration++) {
        exchange(&cg->halo, &cg->scalars->error);
        sync_grid();

        term = 0;
        for (size_t i = first; i < end; i += stride) {
            cg->ap[i] = laplacian(cg->p, cg->width, i);
            term += cg->p[i] * cg->ap[i];
        }
        const double old_rr = rr, alpha = rr / sum_everywhere(cg, term);

        term = 0;
        for (size_t i = first; i < end; i += stride) {
            cg->x[i] += alpha * cg->p[i];
            cg->r[i] -= alpha * cg->ap[i];
            term += cg->r[i] * cg->r[i];
        }
        rr = sum_everywhere(cg, term);

        for (size_t i = first; i < end; i += stride)
            cg->p[i] = cg->r[i] + rr / old_rr * cg->p[i];
        sync_grid();
    }
    cg->scalars->iterations = iteration;
}

#endif
