/* MPI_Init and its kin, and what happens at MPI_Finalize. */
#include "config.h"

#include "api/init.h"

#include <stdlib.h>

#include "api/async_thread.h"
#include "api/hooks.h"
#include "bypass/host_receive.h"
#include "call/topology.h"
#include "coll/half_op.h"
#include "device/cuda.h"
#include "dispatch/attributes.h"
#include "dispatch/dispatch.h"
#include "dispatch/file.h"
#include "engine/legacy.h"
#include "engine/progress.h"
#include "interpose/callback.h"
#include "interpose/needs.h"
#include "interpose/network.h"
#include "interpose/redirect.h"
#include "kernel_route/channel/channel.h"
#include "matched/matched.h"
#include "nccl/choice.h"
#include "nccl/connection.h"
#include "p2p/probe.h"
#include "p2p/transfer.h"
#include "request/freed.h"
#include "rma/window.h"
#include "util/export.h"
#include "util/log.h"
#include "util/runtime.h"
#include "util/stall.h"
#include "util/summary.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_up;
static bool has_world;
static atomic_int sessions;
static int thread_level = -1; /* that the program was told */

static void quiesce(void)
{
    ms_matched_drain();
    ms_stream_drain_all();
    ms_freed_close_tasks();
    ms_engine_drain(NULL);
    /* The engine has not heard of a graph whose attempts still run, and may yet be needed. */
    if (ms_engine.captured && ms_home && ms_home->ops->await_graphs) {
        ms_home->ops->await_graphs(ms_home);
        ms_engine_drain(NULL);
    }
}

static void stop_threads(void)
{
    ms_async_thread_close();
    ms_progress_stop();
    ms_worker_stop_all();
}

static void shut_down(void)
{
    if (!atomic_exchange(&is_up, false))
        return;
    ms_must(ms_stream_check_all_ungrouped()); /* a delete callback may have left one open */
    ms_freed_close_in_mpi();
    ms_rts_drain();
    quiesce();
    stop_threads();
    ms_nccl_forget_all();
    ms_summary_close();
    ms_matched_close_all();
    ms_engine_close();
    ms_request_close_all();
    ms_host_receive_close();
    ms_freed_close_tasks();
    ms_probe_close();
    ms_file_close_all();
    ms_win_close_all();
    ms_worker_stop_all();
    ms_comm_close_all();
    ms_neighbours_close();
    ms_channel_close_all();
    ms_stream_close_all();
    ms_transfer_close();
    ms_fabric_sweep(true);
    ms_ipc_sweep(NULL);
    ms_rndv_forget_all();
    ms_export_forget_all();
    ms_endpoint_close_all();
    ms_layout_forget_all();
    ms_hold_close();
    ms_half_op_close();
    ms_half_close();
    ms_call_forget_topologies();
    ms_device_close_all();
    ms_stream_drain_all();
    ms_worker_stop_all();
    ms_runtime_close();
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF newest first, so this runs after the
 * program's own callbacks, which may still communicate. */
static int on_finalize(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)comm, (void)keyval, (void)value, (void)state;
    if (!sessions)
        shut_down();
    has_world = false;
    return MPI_SUCCESS;
}

static int make_world_stream(struct ms_stream **stream)
{
    switch (ms_settings.world.value) {
    case MS_WORLD_LEGACY:
        return ms_stream_create(MS_STREAM_DEFAULT, MS_CUDA_LEGACY, stream);
    case MS_WORLD_PER_THREAD:
        return ms_stream_create(MS_STREAM_DEFAULT, MS_CUDA_PER_THREAD, stream);
    case MS_WORLD_DEVICE:
        return ms_stream_create(MS_STREAM_DEVICE, NULL, stream);
    case MS_WORLD_CPU:
        return ms_stream_create_cpu(stream);
    default:
        *stream = NULL;
        return MPI_SUCCESS;
    }
}

static bool is_world_full(void)
{
    return ms_settings.world_direct.value || ms_settings.world.value == MS_WORLD_CPU;
}

static int give_world_a_stream(bool may_enqueue)
{
    MPI_Comm handles[] = {MPI_COMM_WORLD, MPI_COMM_SELF};
    bool full = is_world_full();
    struct ms_stream *stream = NULL;
    struct ms_comm *comm;

    int err = make_world_stream(&stream);
    for (int i = 0; i < 2 && !err && (stream || full); i++) {
        err = ms_comm_attach(handles[i], handles[i], full, &stream, 1,
                             full ? ms_progress_start_with_mpi() : MPI_SUCCESS, &comm);
        if (!err && (comm->may_enqueue = full))
            err = ms_nccl_begin(handles[i], comm, false);
    }
    if (stream && stream->kind != MS_STREAM_DEVICE && full && may_enqueue)
        ms_engine.may_enqueue = true;
    if (stream)
        stream->freed = true; /* not the program's to free */
    ms_stream_release(stream);
    return err;
}

static int join_world(void)
{
    int keyval;

    PMPI_Comm_rank(MPI_COMM_WORLD, &ms_world_rank);
    int code = PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &keyval, NULL);
    if (code)
        return code;
    code = PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
    PMPI_Comm_free_keyval(&keyval);
    has_world = !code;
    return code;
}

static int start(void)
{
    int initialized = 0;
    int finalized = 0;
    MPI_Comm self;

    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    int err = initialized && !finalized && !has_world ? join_world() : MPI_SUCCESS;
    if (!err && !is_up) {
        err = ms_settings_read();
        ms_settings_warn_of_unknown();
    }
    ms_engine.hooks = &ms_hooks;
    if (!err)
        err = ms_runtime_self(&self);
    err = err ? err : ms_half_open();
    err = err ? err : ms_half_op_open();
    if (!err && getenv("MPISTREAM_STALL")) /* even a program without device memory gets reports */
        err = ms_progress_start();
    is_up = !err;
    return err;
}

int ms_init(void)
{
    if (is_up)
        return MPI_SUCCESS;
    ms_redirect();
    pthread_mutex_lock(&lock);
    int err = start();
    pthread_mutex_unlock(&lock);
    return err;
}

/* The level cannot be raised later, and some programs cannot bear a higher one. This gives the
 * reason to raise it, if there is one. */
static const char *why_threads(const struct ms_needs *needs)
{
    if (ms_settings.thread_multiple.value != MS_AUTO)
        return ms_settings.thread_multiple.value == MS_ON ? "MPISTREAM_THREAD_MULTIPLE is on"
                                                          : NULL;
    if (is_world_full())
        return "MPI_COMM_WORLD is a full stream communicator";
    if (!needs->threads || needs->streams || !ms_network_refuses_threads())
        return needs->threads;
    ms_info("the thread level stays as it is, since Open MPI would drop UCX, which lacks threads");
    return NULL;
}

static int start_bypass(int err)
{
    const char *objection = NULL;

    if (err || !ms_settings.bypass.value)
        objection = err ? "the library has failed to start" : "MPISTREAM_BYPASS is off";
    else if (is_world_full())
        objection = "MPI_COMM_WORLD is a full stream communicator, and needs none";
    int met = ms_neighbours_meet(is_world_full(), objection);
    return err ? err : met;
}

MS_EXPORT int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int level = MPI_THREAD_SINGLE;

    ms_redirect();
    struct ms_needs needs = ms_needs_find();
    bool may_enqueue = needs.streams || needs.may_load_streams;
    if (needs.streams)
        ms_engine.may_enqueue = true;
    ms_bootstrap_begin();
    ms_settings_read();
    ms_error_forget(); /* until there is an MPI to raise it */

    const char *why = why_threads(&needs);
    int err = PMPI_Init_thread(argc, argv, why ? MPI_THREAD_MULTIPLE : required, &level);
    if (err) {
        ms_bootstrap_end();
        return err;
    }
    thread_level = why ? MS_MIN(MS_MAX(required, MPI_THREAD_SINGLE), level) : level;
    ms_callback_may_be_locked = ms_callback_may_be_locked || thread_level < level;
    ms_runtime_is_concurrent = thread_level == MPI_THREAD_MULTIPLE || sessions;
    if (provided)
        *provided = thread_level;

    pthread_mutex_lock(&lock);
    err = start();
    pthread_mutex_unlock(&lock);
    if (why && required != MPI_THREAD_MULTIPLE)
        ms_info("the MPI runs with MPI_THREAD_MULTIPLE: %s", why);
    if (ms_settings.nccl.value && !may_enqueue && !is_world_full() && !ms_world_rank)
        ms_warn("MPISTREAM_NCCL needs a full stream communicator; use mpistream-run --direct");
    err = start_bypass(err);
    err = err ? err : give_world_a_stream(may_enqueue);
    if (ms_neighbours.count)
        ms_bypass_attach_world();
    return ms_raise(MPI_COMM_WORLD, err);
}

MS_EXPORT int MPI_Init(int *argc, char ***argv)
{
    return MPI_Init_thread(argc, argv, MPI_THREAD_SINGLE, NULL);
}

/* The library goes on for the sessions. */
static void leave_world(void)
{
    ms_freed_close_in_mpi();
    ms_rts_drain();
    ms_comm_detach(MPI_COMM_WORLD);
    ms_comm_detach(MPI_COMM_SELF);
    has_world = false;
}

/* Some MPIs stop being thread-safe as soon as this call begins. */
MS_EXPORT int MPI_Finalize(void)
{
    MS_WAITS_IN(__func__);
    int err = ms_stream_check_all_ungrouped();
    if (err)
        return ms_raise(MPI_COMM_WORLD, err);

    /* The MPI would run these callbacks when they can no longer use stream communicators. */
    err = ms_progress_is_running() ? ms_attributes_delete_all(MPI_COMM_SELF) : MPI_SUCCESS;
    ms_attributes_close();
    if (is_up && sessions) {
        leave_world();
    } else if (is_up) {
        quiesce();
        stop_threads();
    }

    int code = PMPI_Finalize();
    return err ? err : code;
}

MS_EXPORT int MPI_Query_thread(int *provided)
{
    int err = PMPI_Query_thread(provided);

    if (!err && thread_level >= 0)
        *provided = thread_level;
    return err;
}

#ifdef MS_HAVE_SESSIONS
MS_EXPORT int MPI_Session_init(MPI_Info info, MPI_Errhandler errhandler, MPI_Session *session)
{
    MPI_Info threaded;

    ms_redirect();
    int err = info == MPI_INFO_NULL ? PMPI_Info_create(&threaded) : PMPI_Info_dup(info, &threaded);
    if (err)
        return err;
    PMPI_Info_set(threaded, "thread_level", "MPI_THREAD_MULTIPLE");
    err = PMPI_Session_init(threaded, errhandler, session);
    PMPI_Info_free(&threaded);
    sessions += !err;
    ms_callback_may_be_locked = ms_callback_may_be_locked || thread_level != MPI_THREAD_MULTIPLE;
    ms_runtime_is_concurrent = true;
    return err;
}

MS_EXPORT int MPI_Session_finalize(MPI_Session *session)
{
    MS_WAITS_IN(__func__);
    int err = sessions == 1 && !has_world ? ms_stream_check_all_ungrouped() : MPI_SUCCESS;
    if (err)
        return ms_raise(MPI_COMM_NULL, err);

    if (--sessions == 0 && !has_world) {
        shut_down();
        ms_layout_forget_all();
        ms_runtime_close();
    }
    return PMPI_Session_finalize(session);
}
#endif
