/* Many steps of jacobi.c as one kernel. */

#ifndef JACOBI_KERNEL_H
#define JACOBI_KERNEL_H

#include "grid.h"

struct jacobi {
    double *arrays[2]; /* the first is read by the first step */
    struct halo halos[2];
    int width, rows, steps;
    int *error;
};

/* For all threads of a block. */
KERNEL_CODE void relax_row(double *next, const double *now, int width, int row)
{
    const struct place at = own_place();

    for (int column = 1 + at.thread; column < width - 1; column += at.threads) {
        const size_t i = (size_t)row * width + column;

        next[i] = 0.25 * (now[i - 1] + now[i + 1] + now[i - width] + now[i + width]);
    }
}

/* The blocks that receive take the rows that need it. Meanwhile those that have no message take the
 * other rows. */
KERNEL_CODE void jacobi_steps(const struct jacobi *j)
{
    const struct place at = own_place();
    const int busy = at.blocks > MESSAGES ? MESSAGES : 0;

    for (int step = 0; step < j->steps; step++) {
        const double *now = j->arrays[step % 2];
        double *next = j->arrays[1 - step % 2];

        exchange(&j->halos[step % 2], j->error);
        if (at.block == FROM_ABOVE % at.blocks)
            relax_row(next, now, j->width, 1);
        if (at.block == FROM_BELOW % at.blocks)
            relax_row(next, now, j->width, j->rows);
        for (int row = 2 + at.block - busy; at.block >= busy && row < j->rows;
             row += at.blocks - busy)
            relax_row(next, now, j->width, row);
        sync_grid();
    }
}

#endif
