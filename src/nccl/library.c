/* Loads NCCL, and words its errors. */
#include "config.h"

#include "nccl/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "util/error.h"

struct ms_nccl_calls ms_nccl;

static char obstacle[MS_ERROR_TEXT];

static void load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    bool ok = library;
#define BIND(result, name, parameters)                                                             \
    ok = ok && (*(void **)&ms_nccl.name = dlsym(library, "nccl" #name));
    MS_NCCL_CALLS(BIND)
    if (!ok)
        snprintf(obstacle, sizeof obstacle, "%s", dlerror());
}

int ms_nccl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return *obstacle ? ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                               "NCCL was asked for, but cannot be loaded; put NCCL 2.13 or later "
                               "on LD_LIBRARY_PATH (%s)",
                               obstacle)
                     : MPI_SUCCESS;
}

int ms_nccl_result(int result, const char *doing)
{
    return result ? ms_fail(result == MS_NCCL_INVALID_ARGUMENT ? MPI_ERR_ARG : MPI_ERR_OTHER,
                            "NCCL failed while %s: %s: %s", doing, ms_nccl.GetErrorString(result),
                            ms_nccl.GetLastError(NULL))
                  : MPI_SUCCESS;
}
