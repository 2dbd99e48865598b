/* Preloaded, this makes any MPI look like an Open MPI whose UCX was built without threads. */
#include <stdint.h>
#include <stdio.h>

#include <mpi.h>

enum {
    UCS_THREAD_MODE_SERIALIZED = 1
};

struct ucp_lib_attr {
    uint64_t field_mask;
    int max_thread_level;
};

signed char ucp_lib_query(struct ucp_lib_attr *attr);

signed char ucp_lib_query(struct ucp_lib_attr *attr)
{
    attr->max_thread_level = UCS_THREAD_MODE_SERIALIZED;
    return 0;
}

int PMPI_Get_library_version(char *version, int *resultlen)
{
    *resultlen = snprintf(version, MPI_MAX_LIBRARY_VERSION_STRING, "Open MPI");
    return MPI_SUCCESS;
}
