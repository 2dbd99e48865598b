/* Stands for gpu_cuda.c in a build without CUDA. */

#include "info.h"

void gpu_print_all(void)
{
    print_fact("Toolkit", "none: built without CUDA");
    print_fact("Driver", "not looked for");
    print_fact("GPUs", "none");
}

int gpu_count(void)
{
    return 0;
}

void gpu_open(int ordinal, struct gpu *gpu)
{
    (void)gpu;
    fail("this build has no CUDA for GPU %d", ordinal);
}
