/* However a program has got a function of the driver's, and wherever it keeps that, calls go
 * through the library's wrapper, even if it loads the library afterwards. With the mock driver, and
 * without MPI. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <cuda.h>

extern int mock_memsets;
extern _Atomic int mock_pointer_queries;

typedef __typeof__(&cuMemsetD8) setter;

static volatile setter imported = cuMemsetD8;

struct found {
    setter by_dlsym, by_driver;
};

static void look_up(volatile struct found *found)
{
    void *address = NULL;

    cuGetProcAddress("cuMemsetD8", &address, CUDA_VERSION, 0, NULL);
    found->by_driver = (setter)(uintptr_t)address;
    found->by_dlsym = (setter)(uintptr_t)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemsetD8_v2");
}

/* The wrapper asks what memory has been set. */
static void check(const char *way, setter set)
{
    mock_memsets = 0;
    mock_pointer_queries = 0;
    if (!set(1, 0, 0) && mock_memsets == 1 && mock_pointer_queries == 1)
        return;
    printf("FAILED: the function %s reaches the driver %d times, and the wrapper %d\n", way,
           mock_memsets, mock_pointer_queries);
    exit(EXIT_FAILURE);
}

int main(void)
{
    volatile struct found found;

    look_up(&found);
    dlopen("libmpistream.so.0", RTLD_NOW);
    for (int round = 0; round < 2; round++) {
        check("that is imported", imported);
        check("from dlsym", found.by_dlsym);
        check("from cuGetProcAddress", found.by_driver);
        look_up(&found);
    }
    return 0;
}
