/* Asks the UCX that Open MPI has loaded, or is about to. */
#include "config.h"

#include "interpose/network.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/runtime.h"

enum {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = 1,
    UCS_THREAD_MODE_MULTI = 2
};

struct ucp_lib_attr {
    uint64_t field_mask;
    int max_thread_level;
};

/* Unless it is told to, Open MPI takes UCX only for an RDMA device. */
static bool wants_ucx(void)
{
    const char *pml = getenv("OMPI_MCA_pml");
    glob_t devices;

    if (pml && *pml && *pml != '^')
        return strstr(pml, "ucx");
    if ((pml && strstr(pml, "ucx")) || glob("/sys/class/infiniband/*", 0, NULL, &devices))
        return false;
    globfree(&devices);
    return true;
}

/* Open MPI's component for UCX, where that is a file of its own. The second place is Debian's. */
static void *open_component(void)
{
    static const char *const folders[] = {"openmpi", "openmpi/lib/openmpi3"};
    void *component = NULL;
    char path[PATH_MAX];
    Dl_info mpi;

    const char *slash =
        dladdr(__extension__(void *) PMPI_Get_version, &mpi) ? strrchr(mpi.dli_fname, '/') : NULL;
    for (size_t i = 0; i < sizeof folders / sizeof *folders && slash && !component; i++) {
        snprintf(path, sizeof path, "%.*s/%s/mca_pml_ucx.so", (int)(slash - mpi.dli_fname),
                 mpi.dli_fname, folders[i]);
        component = dlopen(path, RTLD_LAZY);
    }
    return component;
}

/* The component stays loaded, as it would be a moment later. A UCX that is too old to say is taken
 * to have threads. */
bool ms_network_refuses_threads(void)
{
    struct ucp_lib_attr attr = {UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, UCS_THREAD_MODE_MULTI};
    signed char (*query)(struct ucp_lib_attr *);

    if (!ms_runtime_is_open_mpi() || !wants_ucx())
        return false;
    *(void **)&query = dlsym(RTLD_DEFAULT, "ucp_lib_query");

    void *component = query ? NULL : open_component();
    if (component)
        *(void **)&query = dlsym(component, "ucp_lib_query");
    return query && !query(&attr) && attr.max_thread_level != UCS_THREAD_MODE_MULTI;
}
