/* The MPIX calls for streams and stream communicators. */
#include "config.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "api/async.h"
#include "api/async_thread.h"
#include "api/init.h"
#include "bypass/comm.h"
#include "comm/comm.h"
#include "device/cuda.h"
#include "dispatch/attributes.h"
#include "dispatch/dispatch.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "engine/stream_group.h"
#include "nccl/choice.h"
#include "request/catch_up.h"
#include "util/export.h"
#include "util/hint.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

static int raise_on_world(int err)
{
    return ms_raise(MPI_COMM_WORLD, err);
}

static int hex_digit(char c)
{
    return isdigit((unsigned char)c) ? c - '0' : tolower((unsigned char)c) - 'a' + 10;
}

/* Reads exactly size bytes. "[n]" stands for n zero bytes. */
static bool read_hex(const char *text, unsigned char *bytes, size_t size)
{
    size_t count = 0;

    memset(bytes, 0, size);
    while (*text) {
        if (*text == '[' && isdigit((unsigned char)text[1])) {
            char *end;
            unsigned long zeros = strtoul(text + 1, &end, 10);
            if (*end != ']' || zeros > size - count)
                return false;
            count += zeros;
            text = end + 1;
        } else if (count < size && isxdigit((unsigned char)text[0]) &&
                   isxdigit((unsigned char)text[1])) {
            bytes[count++] = (unsigned char)(hex_digit(text[0]) << 4 | hex_digit(text[1]));
            text += 2;
        } else {
            return false;
        }
    }
    return count == size;
}

static int create_from_info(MPI_Info info, struct ms_stream **stream)
{
    char text[MPI_MAX_INFO_VAL + 1];
    void *handle;

    if (!ms_hint_read(info, "type", text))
        return ms_stream_create(MS_STREAM_SERIAL, NULL, stream);
    if (!strcmp(text, "cpu"))
        return ms_stream_create_cpu(stream);
    if (strcmp(text, "cudaStream_t") != 0)
        return ms_fail(MPI_ERR_INFO_VALUE,
                       "the stream type \"%.64s\" is unknown; use cudaStream_t or "
                       "cpu, or leave the key out for a plain serial context",
                       text);
    if (!ms_hint_read(info, "value", text))
        return ms_fail(MPI_ERR_INFO_NOKEY, "a stream of type cudaStream_t needs the info key "
                                           "\"value\"; set it with MPIX_Info_set_hex");
    if (!read_hex(text, (unsigned char *)&handle, sizeof handle))
        return ms_fail(MPI_ERR_INFO_VALUE,
                       "the info value \"%.64s\" is not the %zu bytes of a "
                       "cudaStream_t in hex; set it with MPIX_Info_set_hex",
                       text, sizeof handle);
    return ms_stream_create_cuda(handle, stream);
}

MS_EXPORT int MPIX_Stream_create(MPI_Info info, MPIX_Stream *stream)
{
    struct ms_stream *created;

    int err = stream ? ms_init() : ms_refuse_null("stream");
    if (!err)
        err = create_from_info(info, &created);
    if (!err) {
        created->in_background = ms_hint_is(info, "mpistream_background", "true");
        *stream = created->handle;
    }
    ms_engine.may_enqueue = true;
    ms_endpoint_announce();
    return raise_on_world(err);
}

static int find_real(MPIX_Stream handle, struct ms_stream **stream)
{
    int err = ms_stream_find(handle, stream);

    return err || *stream ? err : ms_fail(MPI_ERR_ARG, "the stream is MPIX_STREAM_NULL");
}

MS_EXPORT int MPIX_Stream_free(MPIX_Stream *stream)
{
    struct ms_stream *found;

    int err = stream ? find_real(*stream, &found) : ms_refuse_null("stream");
    if (!err && ms_stream_has_groups(found))
        err =
            ms_fail(MPI_ERR_OTHER, "a group is open on the stream, and could not be ended without "
                                   "its handle; call MPIX_Stream_group_end first");
    if (!err && atomic_exchange(&found->freed, true))
        err = ms_fail(MPI_ERR_ARG, "stream 0x%x was freed already, or is the library's",
                      (unsigned)*stream);
    if (!err) {
        ms_stream_release(found);
        *stream = MPIX_STREAM_NULL;
    }
    return raise_on_world(err);
}

MS_EXPORT int MPIX_Stream_synchronize(MPIX_Stream stream)
{
    struct ms_stream *found;

    int err = ms_stream_find(stream, &found);
    err = err ? err : ms_stream_check_ungrouped(found);
    if (!err && found)
        err = ms_stream_wait(found);
    if (err || !found)
        return raise_on_world(err);
    ms_catch_up();
    /* The handler of the failed operation's communicator was not fatal, so the error returns. */
    return ms_error_return(ms_stream_take_error(found));
}

MS_EXPORT int MPIX_Host_func_enqueue(void (*fn)(void *), void *arg, MPIX_Stream stream)
{
    struct ms_stream *found;
    struct ms_place place;

    int err = fn ? find_real(stream, &found) : ms_refuse_null("fn");
    if (!err)
        err = ms_stream_place(found, &place);
    return raise_on_world(err ? err : place.device->ops->call(place.device, place.queue, fn, arg));
}

MS_EXPORT int MPIX_Stream_group_start(MPIX_Stream stream)
{
    struct ms_stream *found;
    int err = find_real(stream, &found);

    return raise_on_world(err ? err : ms_stream_group_start(found));
}

MS_EXPORT int MPIX_Stream_group_end(MPIX_Stream stream)
{
    struct ms_stream *found;
    int err = find_real(stream, &found);

    return raise_on_world(err ? err : ms_stream_group_end(found));
}

static int duplicate(MPI_Comm comm, struct ms_stream *const *streams, int count, bool multiplex,
                     MPI_Comm *newcomm)
{
    struct ms_comm *created;
    int inter = 0;

    int err = PMPI_Comm_test_inter(comm, &inter);
    if (err)
        return err;
    if (inter && multiplex)
        return ms_fail(MPI_ERR_COMM, "a multiplex communicator needs an intracommunicator");
    ms_settle_comm(comm);
    err = PMPI_Comm_dup(comm, newcomm);
    if (err)
        return err;

    ms_comm_detach(*newcomm);
    ms_attributes_forget(*newcomm);
    err = ms_comm_attach(comm, *newcomm, !inter, streams, count,
                         inter ? MPI_SUCCESS : ms_progress_start_with_mpi(), &created);
    if (!err && multiplex)
        err = ms_comm_multiplex(created);
    if (!err)
        ms_engine_await_trials(); /* shows a beacon, which all have once they agree on NCCL */
    err = err ? err : ms_nccl_begin(comm, created, true);
    if (!err)
        ms_engine_await_trials();
    if (err) {
        ms_comm_detach(*newcomm);
        PMPI_Comm_free(newcomm);
        return err;
    }
    if (inter)
        ms_bypass_inherit(NULL, MS_DERIVE_PRIVATE, *newcomm);
    ms_attributes_inherit(comm, *newcomm);
    return MPI_SUCCESS;
}

static int create_comm(MPI_Comm comm, int count, const MPIX_Stream *handles, bool multiplex,
                       MPI_Comm *newcomm)
{
    if (comm == MPI_COMM_NULL)
        return ms_fail(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL");
    if (count < 0 || count > SHRT_MAX)
        return ms_fail(MPI_ERR_COUNT, "the count of streams is %d, but must be from 0 to %d", count,
                       SHRT_MAX);
    if (!newcomm || (count && !handles))
        return ms_refuse_null(newcomm ? "array_of_streams" : "newcomm");

    struct ms_stream **streams = ms_calloc((size_t)count, sizeof(struct ms_stream *));
    int err =
        streams ? ms_init() : ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    for (int i = 0; i < count && !err; i++)
        err = ms_stream_find(handles[i], &streams[i]);
    if (!err)
        err = duplicate(comm, streams, count, multiplex, newcomm);
    free(streams);
    return err;
}

MS_EXPORT int MPIX_Stream_comm_create(MPI_Comm comm, MPIX_Stream stream, MPI_Comm *newcomm)
{
    MS_HEARS_FROM_PEERS(__func__);
    return ms_raise(comm, create_comm(comm, 1, &stream, false, newcomm));
}

MS_EXPORT int MPIX_Stream_comm_create_multiplex(MPI_Comm comm, int count,
                                                MPIX_Stream array_of_streams[], MPI_Comm *newcomm)
{
    MS_HEARS_FROM_PEERS(__func__);
    return ms_raise(comm, create_comm(comm, count, array_of_streams, true, newcomm));
}

MS_EXPORT int MPIX_Comm_get_stream(MPI_Comm comm, int idx, MPIX_Stream *stream)
{
    const struct ms_stream *found = ms_comm_stream(ms_comm_find(comm), idx);

    if (comm == MPI_COMM_NULL)
        return ms_raise(comm, ms_fail(MPI_ERR_COMM, "the communicator is MPI_COMM_NULL"));
    if (!stream)
        return ms_raise(comm, ms_refuse_null("stream"));
    *stream = found ? found->handle : MPIX_STREAM_NULL;
    return MPI_SUCCESS;
}

static int check_stream(MPIX_Stream stream)
{
    struct ms_stream *found;

    return raise_on_world(ms_stream_find(stream, &found));
}

MS_EXPORT int MPIX_Stream_progress(MPIX_Stream stream)
{
    int err = check_stream(stream);
    if (err)
        return err;

    ms_engine_try_pass();
    if (ms_crowded)
        sched_yield();
    return ms_async_progress();
}

MS_EXPORT int MPIX_Start_progress_thread(MPIX_Stream stream)
{
    struct ms_stream *found;

    int err = ms_init();
    err = err ? err : ms_stream_find(stream, &found);
    if (!err && !ms_runtime_is_threaded)
        ms_warn("MPIX_Start_progress_thread starts no thread, since the MPI runs without "
                "MPI_THREAD_MULTIPLE; ask MPI_Init_thread for that");
    else if (!err)
        err = ms_async_thread_start(MS_KEY(stream));
    return raise_on_world(err);
}

MS_EXPORT int MPIX_Stop_progress_thread(MPIX_Stream stream)
{
    int err = check_stream(stream);

    if (!err)
        ms_async_thread_stop(MS_KEY(stream));
    return err;
}

MS_EXPORT int MPIX_Info_set_hex(MPI_Info info, const char *key, const void *value, int value_size)
{
    char text[MPI_MAX_INFO_VAL] = "";

    if (value_size < 0 || value_size >= MPI_MAX_INFO_VAL / 2)
        return raise_on_world(ms_fail(MPI_ERR_ARG,
                                      "the value has %d bytes, but an info holds 0 to %d",
                                      value_size, MPI_MAX_INFO_VAL / 2 - 1));
    if (!value && value_size)
        return raise_on_world(ms_refuse_null("value"));
    for (size_t i = 0; i < (size_t)value_size; i++)
        snprintf(text + 2 * i, 3, "%02x", ((const unsigned char *)value)[i]);
    return PMPI_Info_set(info, key, text);
}

MS_EXPORT int MPIX_Query_cuda_support(void)
{
    return ms_cuda_has_driver();
}

MS_EXPORT int MPIX_GPU_query_support(int gpu_type, int *is_supported)
{
    if (gpu_type < MPIX_GPU_SUPPORT_CUDA || gpu_type > MPIX_GPU_SUPPORT_HIP)
        return raise_on_world(ms_fail(MPI_ERR_ARG,
                                      "the GPU type is %d; use MPIX_GPU_SUPPORT_CUDA, "
                                      "_ZE or _HIP",
                                      gpu_type));
    if (!is_supported)
        return raise_on_world(ms_refuse_null("is_supported"));
    *is_supported = gpu_type == MPIX_GPU_SUPPORT_CUDA && ms_cuda_has_driver();
    return MPI_SUCCESS;
}
