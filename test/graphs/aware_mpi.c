/* Stands between the library and the MPI, by the linker's --wrap, and gives the MPI the twins of
 * guarded addresses. In any call that it lacks, device memory still crashes the test. */
#include "config.h"

#include "aware_mpi.h"

#include <stdlib.h>

#include "device/cuda.h"
#include "device/device.h"
#include "device/guarded.h"
#include "engine/cuda_support.h"
#include "engine/engine.h"
#include "util/error.h"
#include "util/export.h"
#include "util/map.h"

MS_EXPORT atomic_int test_aware_operations;

static struct ms_map persistent; /* the requests that are on device memory */

MS_EXPORT void test_aware_forget_imports(void)
{
    ms_engine.may_enqueue = false;
}

static bool is_taken(const void *buf)
{
    return ms_guarded_holds(buf) && getenv("TEST_AWARE_MPI");
}

static void *twin(const void *buf)
{
    return is_taken(buf) ? ms_guarded_open((uintptr_t)buf) : (void *)buf;
}

static void *start_on(const void *buf)
{
    test_aware_operations += is_taken(buf);
    return twin(buf);
}

static int note(const void *buf, const MPI_Request *request, int code)
{
    if (!code && is_taken(buf))
        ms_must(ms_map_put(&persistent, MS_KEY(*request), &persistent));
    else if (!code && persistent.count)
        ms_map_remove(&persistent, MS_KEY(*request));
    return code;
}

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

#define MESSAGE(name, Buffer, Count, Last)                                                         \
    WRAP(name);                                                                                    \
    int __wrap_##name(Buffer buf, Count count, MPI_Datatype type, int rank, int tag,               \
                      MPI_Comm comm, Last last)                                                    \
    {                                                                                              \
        return __real_##name(start_on(buf), count, type, rank, tag, comm, last);                   \
    }
MESSAGE(PMPI_Isend, const void *, int, MPI_Request *)
MESSAGE(PMPI_Irecv, void *, int, MPI_Request *)
MESSAGE(PMPI_Recv, void *, int, MPI_Status *)
#ifdef MS_HAVE_LARGE_COUNT
MESSAGE(PMPI_Isend_c, const void *, MPI_Count, MPI_Request *)
MESSAGE(PMPI_Irecv_c, void *, MPI_Count, MPI_Request *)
MESSAGE(PMPI_Recv_c, void *, MPI_Count, MPI_Status *)
#endif

#define PERSISTENT(name, Buffer)                                                                   \
    WRAP(name);                                                                                    \
    int __wrap_##name(Buffer buf, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,  \
                      MPI_Request *request)                                                        \
    {                                                                                              \
        return note(buf, request,                                                                  \
                    __real_##name(twin(buf), count, type, rank, tag, comm, request));              \
    }
PERSISTENT(PMPI_Send_init, const void *)
PERSISTENT(PMPI_Recv_init, void *)

WRAP(PMPI_Start);
int __wrap_PMPI_Start(MPI_Request *request)
{
    test_aware_operations += request && ms_map_get(&persistent, MS_KEY(*request));
    return __real_PMPI_Start(request);
}

WRAP(PMPI_Send);
int __wrap_PMPI_Send(const void *buf, int count, MPI_Datatype type, int rank, int tag,
                     MPI_Comm comm)
{
    return __real_PMPI_Send(start_on(buf), count, type, rank, tag, comm);
}

WRAP(PMPI_Allreduce);
int __wrap_PMPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op,
                          MPI_Comm comm)
{
    return __real_PMPI_Allreduce(twin(from), start_on(to), count, type, op, comm);
}

/* ---- What the library asks about it ---- */

WRAP(ms_cuda_support_check_messages);
const char *__wrap_ms_cuda_support_check_messages(const void *at)
{
    return is_taken(at) ? NULL : __real_ms_cuda_support_check_messages(at);
}

WRAP(ms_cuda_support_check_collectives);
const char *__wrap_ms_cuda_support_check_collectives(void)
{
    return getenv("TEST_AWARE_MPI") ? NULL : __real_ms_cuda_support_check_collectives();
}

/* A cpu device has no context. */
WRAP(ms_cuda_enter);
struct ms_cuda_scope __wrap_ms_cuda_enter(void *context, bool relax)
{
    return context ? __real_ms_cuda_enter(context, relax) : (struct ms_cuda_scope){0};
}

WRAP(ms_cuda_lend_context);
void __wrap_ms_cuda_lend_context(const struct ms_device *device)
{
    if (device->context)
        __real_ms_cuda_lend_context(device);
}
