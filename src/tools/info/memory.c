/* The two kinds of memory that go with a cpu stream. */

#include "info.h"

#include <stdlib.h>
#include <string.h>

static void describe_stream(MPI_Info info)
{
    MPI_Info_set(info, "type", "cpu");
}

static void *alloc_host(size_t bytes)
{
    void *buffer = calloc(1, bytes);

    if (!buffer)
        fail("no host memory for %zu bytes", bytes);
    return buffer;
}

/* UCX can replace the allocator in a program's calls, but not in its tables. */
static void free_host(void *buffer)
{
    free(buffer);
}

static void copy_host(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

const struct memory memory_host = {describe_stream, alloc_host, free_host, copy_host, copy_host};

static void *alloc_guarded(size_t bytes)
{
    MPI_Info info;
    void *buffer;

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    MPI_Alloc_mem((MPI_Aint)bytes, info, &buffer);
    MPI_Info_free(&info);
    return buffer;
}

static void free_guarded(void *buffer)
{
    MPI_Free_mem(buffer);
}

static void write_guarded(void *buffer, const void *host, size_t bytes)
{
    memcpy((char *)buffer + MPIX_GUARDED_TWIN, host, bytes);
}

static void read_guarded(void *host, const void *buffer, size_t bytes)
{
    memcpy(host, (const char *)buffer + MPIX_GUARDED_TWIN, bytes);
}

const struct memory memory_guarded = {describe_stream, alloc_guarded, free_guarded, write_guarded,
                                      read_guarded};
