/* However a program has got a function of the driver's, it ends up with the library's wrapper, even
 * if it loads the library afterwards. With the mock driver, and without MPI. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cuda.h>

typedef __typeof__(&cuLaunchKernelEx) launcher;

static volatile launcher by_dlsym, by_driver, imported = cuLaunchKernelEx;

static void look_up(void)
{
    void *found = NULL;

    cuGetProcAddress("cuLaunchKernelEx", &found, CUDA_VERSION, 0, NULL);
    by_driver = (launcher)(uintptr_t)found;
    by_dlsym = (launcher)(uintptr_t)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx");
}

static void check(const char *way, launcher launch)
{
    Dl_info info = {.dli_fname = "nowhere"};

    dladdr((void *)(uintptr_t)launch, &info);
    if (strstr(info.dli_fname, "libmpistream") &&
        launch(&(CUlaunchConfig){0}, NULL, NULL, NULL) == CUDA_ERROR_NOT_SUPPORTED)
        return;
    printf("FAILED: the function %s is in %s, or does not reach the driver\n", way, info.dli_fname);
    exit(EXIT_FAILURE);
}

int main(void)
{
    look_up();
    dlopen("libmpistream.so.0", RTLD_NOW);
    for (int round = 0; round < 2; round++) {
        check("that is imported", imported);
        check("from dlsym", by_dlsym);
        check("from cuGetProcAddress", by_driver);
        look_up();
    }
    return 0;
}
