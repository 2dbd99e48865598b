/* The GPUs that a program would see. */

#ifndef MS_TOOLS_RUN_GPUS_H
#define MS_TOOLS_RUN_GPUS_H

enum {
    MOST_GPUS = 64
};

struct gpu {
    int ordinal;      /* CUDA's */
    char address[32]; /* on the PCI bus */
};

struct gpus {
    int count;
    struct gpu at[MOST_GPUS]; /* by address */
    char problem[160];        /* why the count is 0 */
};

void gpus_find(struct gpus *gpus);

#endif
