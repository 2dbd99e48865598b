/* Asks the CUDA driver, which alone knows what CUDA_VISIBLE_DEVICES, CUDA_DEVICE_ORDER, cgroups and
 * MPS leave of a machine's GPUs, and in which order. */

#include "config.h"

#include "gpus.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Declared here, so that a build without CUDA's headers can bind too. */
struct driver {
    int (*init)(unsigned flags);
    int (*count)(int *count);
    int (*get)(int *device, int ordinal);
    int (*address)(char *text, int room, int device);
};

static void *find(void *library, const char *name, void *field)
{
    void *symbol = dlsym(library, name);

    memcpy(field, &symbol, sizeof symbol);
    return symbol;
}

static int by_address(const void *a, const void *b)
{
    return strcmp(((const struct gpu *)a)->address, ((const struct gpu *)b)->address);
}

static void ask(struct gpus *gpus)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    struct driver cuda;
    int count = 0;

    if (!library || !find(library, "cuInit", &cuda.init) ||
        !find(library, "cuDeviceGetCount", &cuda.count) ||
        !find(library, "cuDeviceGet", &cuda.get) ||
        !find(library, "cuDeviceGetPCIBusId", &cuda.address)) {
        snprintf(gpus->problem, sizeof gpus->problem, "there is no CUDA driver (%s)", dlerror());
        return;
    }

    int result = cuda.init(0);
    result = result ? result : cuda.count(&count);
    count = count < MOST_GPUS ? count : MOST_GPUS;
    for (int i = 0, device; i < count && !result; i++) {
        struct gpu *gpu = &gpus->at[i];
        gpu->ordinal = i;
        result = cuda.get(&device, i);
        result = result ? result : cuda.address(gpu->address, sizeof gpu->address - 1, device);
        for (char *c = gpu->address; *c; c++)
            *c = (char)tolower((unsigned char)*c);
    }
    snprintf(gpus->problem, sizeof gpus->problem, "CUDA finds none (its result is %d)", result);
    if (result)
        return;
    qsort(gpus->at, (size_t)count, sizeof *gpus->at, by_address);
    gpus->count = count;
}

/* A child asks, so that the program inherits nothing of the driver's. */
void gpus_find(struct gpus *gpus)
{
    struct gpus *answer =
        mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    *gpus = (struct gpus){.problem = "the process that asks the CUDA driver has failed"};
    if (answer == MAP_FAILED)
        return;
    *answer = *gpus;

    pid_t child = fork();
    if (!child) {
        ask(answer);
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    *gpus = *answer;
    munmap(answer, sizeof *answer);
}
