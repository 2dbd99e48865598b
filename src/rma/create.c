/* Decides whose window it is to be, and makes it.
 *
 * The ranks can agree on a direct window only where each is known to have the library: on a full
 * stream communicator, on a communicator of neighbours, or where the program says so. Anywhere else
 * no collective is added, and a rank that exposes device memory mirrors it. */
#include "config.h"

#include "rma/create.h"

#include <limits.h>

#include "bypass/comm.h"
#include "device/cpu.h"
#include "device/cuda.h"
#include "engine/watchdog.h"
#include "rma/direct.h"
#include "rma/mirror.h"
#include "util/hint.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/summary.h"

static const char kinds_key[] = "mpi_assert_memory_alloc_kinds";

enum vote {
    FOR_THE_MPI,
    FOR_DIRECT,
    AGAINST_DIRECT, /* the rank's threads may not call the MPI */
    FAILED          /* plus the error class */
};

static bool wants_cuda(const struct ms_win_spec *spec)
{
    return ms_hint_is(spec->info, kinds_key, "cuda:device");
}

static bool wants_device(const struct ms_win_spec *spec)
{
    return spec->flavor == MPI_WIN_FLAVOR_ALLOCATE &&
           (wants_cuda(spec) || ms_hint_is(spec->info, "mpistream_guarded", "true"));
}

static int allocate_on_device(const struct ms_win_spec *spec, struct ms_win *win)
{
    const struct ms_stream *stream = ms_comm_stream(&win->comm, 0);
    struct ms_place place = {.device = stream ? stream->device : NULL};
    int err = MPI_SUCCESS;

    if (!wants_cuda(spec))
        place.device = ms_cpu_device();
    else if (!place.device || place.device->ops == &ms_backend_cpu)
        err = ms_cuda_device_of(MS_CUDA_LEGACY, &place);

    struct ms_device *device = place.device;
    if (!err)
        err = device->ops->alloc(device, (size_t)spec->size, &win->base);
    if (err)
        return err;
    ms_memory_devices_seen = true;
    err = ms_buffer_open(win->base, spec->size, MPI_BYTE, NULL, &win->memory);
    if (err)
        device->ops->free(device, win->base);
    win->owns_memory = !err;
    return err;
}

static int allocate_on_host(struct ms_win *win)
{
    if (!(win->base = ms_aligned_alloc(((size_t)win->size + 63) / 64 * 64)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a window of %lld bytes",
                       (long long)win->size);
    win->owns_memory = true;
    return ms_buffer_open(win->base, win->size, MPI_BYTE, NULL, &win->memory);
}

/* Peers may access the memory as soon as the window exists, so work on it has to be over. */
static int find_memory(const struct ms_win_spec *spec, struct ms_win *win)
{
    struct ms_stream *stream = ms_comm_stream(&win->comm, 0);
    int err = MPI_SUCCESS;

    win->flavor = spec->flavor;
    win->base = spec->base;
    win->size = spec->size;
    win->disp_unit = (int)MS_MIN(spec->disp_unit, INT_MAX);
    if (spec->size && wants_device(spec))
        err = allocate_on_device(spec, win);
    else if (spec->base)
        err = ms_buffer_open(spec->base, spec->size, MPI_BYTE, NULL, &win->memory);
    if (win->memory.view.device) /* what is not mapped now never will be */
        ms_device_load(win->memory.view.device, true);
    win->reachable = win->memory.view.device || win->memory.view.pinned;
    return err || !stream || !spec->base || !win->reachable ? err : ms_stream_wait(stream);
}

static bool is_hinted(const struct ms_win_spec *spec)
{
    return ms_hint_is(spec->info, "mpistream_direct", "true");
}

/* What a dynamic window will hold is not known yet. On a full communicator any use of a device
 * counts; on others, that would slow down programs whose windows are all on the host. */
static enum vote own_vote(const struct ms_win_spec *spec, const struct ms_comm *parent,
                          const struct ms_win *win)
{
    if (is_hinted(spec) || (spec->flavor == MPI_WIN_FLAVOR_DYNAMIC && ms_comm_is_full(parent) &&
                            ms_memory_has_devices()))
        return FOR_DIRECT;
    if (!ms_runtime_is_threaded)
        return AGAINST_DIRECT;
    return win->memory.view.device ? FOR_DIRECT : FOR_THE_MPI;
}

static bool has_vote(const struct ms_win_spec *spec, const struct ms_comm *parent)
{
    const struct ms_bypass_comm *bypass = ms_bypass_of(parent);

    return spec->flavor != MPI_WIN_FLAVOR_SHARED &&
           (ms_comm_is_full(parent) || (bypass && bypass->group.is_whole) || is_hinted(spec));
}

static int hold_vote(MPI_Comm comm, int err, int *vote)
{
    MPI_Request request;

    int code = PMPI_Iallreduce(MPI_IN_PLACE, vote, 1, MPI_INT, MPI_MAX, comm, &request);
    code = code ? code : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
    if (err || code || *vote < FAILED)
        return err ? err : code;
    return ms_fail(*vote - FAILED, "another rank could not provide its memory for the window");
}

static int make_direct(const struct ms_win_spec *spec, struct ms_win *win)
{
    void *nothing;

    win->model = MPI_WIN_UNIFIED;
    bool lacks_memory = spec->flavor == MPI_WIN_FLAVOR_ALLOCATE && !win->base && win->size;
    int err = ms_rma_create(spec->comm, win, lacks_memory ? allocate_on_host(win) : MPI_SUCCESS);
    return err ? err : PMPI_Win_allocate(0, 1, spec->info, spec->comm, &nothing, spec->handle);
}

/* The other ranks make the constructor that the program called, so this one has to as well. */
static int make_mirrored(const struct ms_win_spec *spec, struct ms_win *win)
{
    const char *name =
        spec->flavor == MPI_WIN_FLAVOR_CREATE ? "MPI_Win_create" : "MPI_Win_allocate";
    struct ms_win_spec on_host = *spec;
    char *public = NULL;
    int err;

    ms_info("window: mirroring %zu bytes of device memory on the host", win->memory.bytes);
    ms_summary_add(name, MS_CALLS, 1);
    ms_summary_add(name, MS_BYTES_STAGED, win->memory.bytes);
    win->model = MPI_WIN_SEPARATE;
    if (spec->flavor == MPI_WIN_FLAVOR_CREATE) {
        if ((err = ms_mirror_create(&win->memory, NULL, &win->mirror)))
            return has_vote(spec, ms_comm_find(spec->comm)) ? ms_must_have_memory(err) : err;
        on_host.base = win->mirror->public;
        return spec->forward(&on_host);
    }
    on_host.baseptr = &public;
    err = spec->forward(&on_host);
    return err ? err : ms_must_have_memory(ms_mirror_create(&win->memory, public, &win->mirror));
}

/* The MPI gets host memory, whatever the program asserts. */
static int make_ours(const struct ms_win_spec *given, struct ms_win *win, bool direct)
{
    struct ms_win_spec spec = *given;
    char value[MPI_MAX_INFO_VAL + 1];
    bool asserts = ms_hint_read(spec.info, kinds_key, value);

    if (asserts) {
        PMPI_Info_dup(given->info, &spec.info);
        PMPI_Info_delete(spec.info, kinds_key);
    }
    int err = (direct ? make_direct : make_mirrored)(&spec, win);
    if (asserts)
        PMPI_Info_free(&spec.info);
    if (!err && spec.flavor == MPI_WIN_FLAVOR_ALLOCATE)
        memcpy(spec.baseptr, &win->base, sizeof win->base);
    return err;
}

static bool is_valid(const struct ms_win_spec *spec)
{
    int inter = 0;

    return spec->comm != MPI_COMM_NULL && spec->handle && spec->size >= 0 && spec->disp_unit > 0 &&
           (spec->flavor != MPI_WIN_FLAVOR_ALLOCATE || spec->baseptr) &&
           !PMPI_Comm_test_inter(spec->comm, &inter) && !inter;
}

bool ms_win_is_ours(const struct ms_win_spec *spec)
{
    struct ms_comm *parent = ms_comm_find(spec->comm);

    return (ms_comm_has_streams(parent) || has_vote(spec, parent) || wants_device(spec) ||
            (spec->base && ms_memory_has_devices() && ms_memory_is_device(spec->base))) &&
           is_valid(spec);
}

static int create(const struct ms_win_spec *spec)
{
    struct ms_comm *parent = ms_comm_find(spec->comm);
    struct ms_win *win;

    int err = ms_win_new(ms_comm_has_streams(parent) ? parent : NULL, &win);
    if (err)
        return err;
    err = find_memory(spec, win);
    int vote = FOR_THE_MPI;
    if (has_vote(spec, parent)) {
        vote = err ? FAILED + err : (int)own_vote(spec, parent, win);
        err = hold_vote(spec->comm, err, &vote);
    }

    if (!err && (vote == FOR_DIRECT || win->memory.view.device))
        err = make_ours(spec, win, vote == FOR_DIRECT);
    else if (!err)
        err = spec->forward(spec);
    if (err || (!ms_comm_has_streams(parent) && !win->rma && !win->mirror))
        ms_win_close(win);
    else
        ms_must(ms_win_list(win, *spec->handle)); /* the other ranks have their window */
    return err;
}

int ms_win_create(const struct ms_win_spec *spec, bool ours)
{
    int err = ours ? create(spec) : spec->forward(spec);
    const struct ms_win *win = err ? NULL : ms_win_find(*spec->handle);

    if (!err && !(win && win->rma))
        ms_runtime_windows++;
    return err;
}

/* The record is unlisted first, since the MPI may give the handle to another thread before the call
 * returns. */
static int free_listed(struct ms_win *win, MPI_Win *handle)
{
    ms_map_remove(&ms_wins, MS_KEY(win->handle));
    int err = PMPI_Win_free(handle);
    if (err) {
        ms_must(ms_win_list(win, win->handle));
        return err;
    }
    win->handle = MPI_WIN_NULL;
    if (win->mirror)
        ms_summary_add("MPI_Win_free", MS_CALLS, 1);
    if (!win->owns_memory)
        err = ms_must_have_memory(ms_mirror_reconcile(win->mirror, "MPI_Win_free", false));
    ms_win_close(win);
    return ms_raise(MPI_COMM_WORLD, err);
}

int ms_win_free(MPI_Win *handle)
{
    struct ms_win *win = handle ? ms_win_find(*handle) : NULL;
    bool direct = win && win->rma;

    int err = win ? free_listed(win, handle) : PMPI_Win_free(handle);
    if (!err && !direct)
        ms_runtime_windows--;
    if (!err && direct) {
        ms_watchdog_close_revoked("MPI_Win_free");
        ms_watchdog_await_unmapping("MPI_Win_free");
    }
    return err;
}
