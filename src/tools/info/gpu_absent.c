/* Stands for gpu_cuda.c in a build without CUDA. */

#include "info.h"

void gpu_print_all(void)
{
    print_fact("Toolkit", "none: built without CUDA");
    print_fact("Driver", "not looked for");
    print_fact("GPUs", "none");
}

bool gpu_open(int local_rank, struct gpu *gpu)
{
    (void)local_rank, (void)gpu;
    return false;
}
