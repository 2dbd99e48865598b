#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <mpistream.h>

#pragma weak MPIX_Comm_get_stream
#pragma weak MPIX_Host_func_enqueue
#pragma weak MPIX_Stream_comm_create
#pragma weak MPIX_Stream_create

struct fill {
    int *at;
    int count, first, step;
};

static int *twin(const int *device)
{
    return (int *)((const char *)device + (getenv("TEST_BARE") ? 0 : MPIX_GUARDED_TWIN));
}

int *test_device_ints(int count)
{
    MPI_Info info;
    int *device;

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    MPI_Alloc_mem(count * (MPI_Aint)sizeof *device, info, &device);
    MPI_Info_free(&info);
    return device;
}

MPI_Fint test_stream_comm(void)
{
    MPIX_Stream stream;
    MPI_Comm comm;
    MPI_Info info;

    if (getenv("TEST_BARE"))
        return MPI_Comm_c2f(MPI_COMM_WORLD);
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cpu");
    MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);
    return MPI_Comm_c2f(comm);
}

static void fill_now(void *arg)
{
    struct fill *fill = arg;

    for (int i = 0; i < fill->count; i++)
        fill->at[i] = fill->first + i * fill->step;
    free(fill);
}

static void fill_late(void *arg)
{
    usleep(3000);
    fill_now(arg);
}

void test_produce(MPI_Fint comm, int *device, int count, int first, int step)
{
    MPIX_Stream stream = MPIX_STREAM_NULL;
    struct fill *fill = malloc(sizeof *fill);

    if (!fill)
        abort();
    *fill = (struct fill){twin(device), count, first, step};
    if (!getenv("TEST_BARE"))
        MPIX_Comm_get_stream(MPI_Comm_f2c(comm), 0, &stream);
    if (stream == MPIX_STREAM_NULL)
        fill_now(fill);
    else
        MPIX_Host_func_enqueue(fill_late, fill, stream);
}

void test_check(int line, int claim)
{
    if (claim)
        return;
    fprintf(stderr, "the check at line %d is false\n", line);
    exit(1);
}

void test_expect(int line, const int *device, int count, int stride, int first, int step)
{
    for (int i = 0; i < count; i++) {
        int got = twin(device)[(size_t)i * stride];
        if (got != first + i * step)
            fprintf(stderr, "element %d is %d, not %d\n", i, got, first + i * step);
        test_check(line, got == first + i * step);
    }
}
