/* The private communicator of this process, and ways of waiting for the MPI. */
#include "config.h"

#include "util/runtime.h"

#include <string.h>

#include <pthread.h>

#include "util/error.h"
#include "util/log.h"
#include "util/stall.h"
#include "util/thread.h"
#include "util/wait.h"

enum {
    FIRST_HUSH_NS = 500000000,
    LATER_HUSH_NS = 10000000,
    LONGEST_PASS_NS = 500000000
};

static atomic_int hushes;
static _Atomic uint64_t hushed_until;

int ms_tag_ub;
bool ms_runtime_is_threaded;
atomic_bool ms_runtime_is_concurrent = true;
atomic_int ms_runtime_windows;
struct ms_lock ms_mpi_lock = {.rank = MS_LOCK_MPI};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_open;
static MPI_Comm private_self;

/* A receive that nothing matches until the end. MPICH answers a probe of a communicator of one
 * process without making progress, but not a question about a request. */
enum {
    IDLE_TAG = 0x7fff
};
static MPI_Request idle;

#ifdef MS_HAVE_SESSIONS
static MPI_Session session;
static bool has_session;

/* A program that uses only sessions has no MPI_COMM_SELF. */
static int open_from_session(void)
{
    MPI_Group group;
    MPI_Info info;

    PMPI_Info_create(&info);
    PMPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    int code = PMPI_Session_init(info, MPI_ERRORS_RETURN, &session);
    PMPI_Info_free(&info);
    has_session = !code;
    code = code ? code : PMPI_Group_from_session_pset(session, "mpi://SELF", &group);
    if (!code) {
        code = PMPI_Comm_create_from_group(group, "mpistream", MPI_INFO_NULL, MPI_ERRORS_RETURN,
                                           &private_self);
        PMPI_Group_free(&group);
    }
    return ms_error_from_mpi(code, "making a private communicator");
}
#else
static int open_from_session(void)
{
    return ms_fail(MPI_ERR_OTHER,
                   "MPI is not running; call this between MPI_Init and MPI_Finalize");
}
#endif

static void read_tag_ub(MPI_Comm comm)
{
    int *ub = NULL;
    int found = 0;

    PMPI_Comm_get_attr(comm, MPI_TAG_UB, &ub, &found);
    ms_tag_ub = found ? *ub : 0x7fff;
}

static int open_self(void)
{
    int initialized = 0;
    int finalized = 0;
    int level = MPI_THREAD_MULTIPLE;

    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    bool has_world = initialized && !finalized;
    if (has_world)
        PMPI_Query_thread(&level);
    ms_runtime_is_threaded = level == MPI_THREAD_MULTIPLE;

    int err =
        has_world ? ms_runtime_private_copy(MPI_COMM_SELF, &private_self) : open_from_session();
    if (!err)
        read_tag_ub(has_world ? MPI_COMM_WORLD : private_self);
    return err;
}

int ms_runtime_self(MPI_Comm *self)
{
    int err = MPI_SUCCESS;

    if (!is_open) {
        pthread_mutex_lock(&lock);
        if (!is_open && !(err = open_self()))
            err = PMPI_Irecv(NULL, 0, MPI_BYTE, 0, IDLE_TAG, private_self, &idle);
        is_open = !err;
        pthread_mutex_unlock(&lock);
    }
    *self = private_self;
    return err;
}

int ms_runtime_require_threads(void)
{
    if (ms_runtime_is_threaded)
        return MPI_SUCCESS;
    return ms_fail(
        MPI_ERR_OTHER,
        "this needs MPI_THREAD_MULTIPLE, which the MPI lacks or was not asked for; set "
        "MPISTREAM_THREAD_MULTIPLE=on, and put libmpistream before the MPI when linking");
}

bool ms_runtime_is_open_mpi(void)
{
    static atomic_int answer; /* 1 or -1, once known */

    if (!answer) {
        char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
        int length;

        PMPI_Get_library_version(version, &length);
        answer = strstr(version, "Open MPI") ? 1 : -1;
    }
    return answer > 0;
}

/* The caller may be a callback that holds a lock of the MPI's, which the pass needs. A program that
 * has such callbacks loses the timeout only once. */
void ms_runtime_await_pass(void)
{
    static atomic_bool has_timed_out;
    struct ms_backoff backoff = {0};

    if (has_timed_out || ms_lock_is_held(MS_LOCK_MPI) || !ms_mpi_lock.held)
        return;

    const uint64_t deadline = ms_now_ns() + LONGEST_PASS_NS;
    while (!ms_lock_try(&ms_mpi_lock)) {
        if (ms_now_ns() > deadline) {
            has_timed_out = true;
            return;
        }
        ms_backoff_pause(&backoff);
    }
    ms_unlock(&ms_mpi_lock);
}

void ms_runtime_hush(void)
{
    hushed_until = ms_now_ns() + (ms_runtime_is_open_mpi() ? FIRST_HUSH_NS : 0);
    hushes++;
    ms_lock(&ms_mpi_lock); /* a thread that is in the MPI has this */
    ms_unlock(&ms_mpi_lock);
}

void ms_runtime_unhush(void)
{
    hushes--;
}

bool ms_runtime_may_drive(void)
{
    if (!hushes || !ms_thread_is_ours)
        return true;

    uint64_t now = ms_now_ns();
    bool may = now > hushed_until;
    if (may)
        hushed_until = now + (ms_runtime_is_open_mpi() ? LATER_HUSH_NS : 0);
    return may;
}

void ms_runtime_poke(void)
{
    int done;

    if (!is_open || (ms_thread_is_ours && !ms_runtime_is_threaded) || !ms_runtime_may_drive() ||
        !ms_lock_try(&ms_mpi_lock))
        return;
    PMPI_Test(&idle, &done, MPI_STATUS_IGNORE);
    ms_unlock(&ms_mpi_lock);
}

int ms_runtime_private_copy(MPI_Comm comm, MPI_Comm *copy)
{
    MPI_Group group;

    int code = PMPI_Comm_group(comm, &group);
    if (code)
        return code;
    code = PMPI_Comm_create(comm, group, copy);
    PMPI_Group_free(&group);
    return code ? code : PMPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
}

int ms_runtime_wait(MPI_Request *request, MPI_Status *status)
{
    struct ms_backoff backoff = {0};
    bool is_reported = false;
    int done = 0;
    int code;

    while (!(code = PMPI_Test(request, &done, status)) && !done) {
        ms_backoff_yield(&backoff);
        if (is_reported || !(is_reported = ms_stall_is_due(backoff.since)))
            continue;
        ms_warn("stall: setting up a communicator or a window has waited over %zu s for the other "
                "ranks; likely one has not made that call, lacks the library, or differs in "
                "MPISTREAM_WORLD or MPISTREAM_WORLD_DIRECT",
                ms_settings.stall.value);
        ms_stall_is_reported();
        ms_stall_conclude();
    }
    return code;
}

int ms_runtime_hear_others(MPI_Comm comm, int err)
{
    MPI_Request request;
    int worst = MPI_SUCCESS;

    if (err)
        PMPI_Error_class(err, &worst);
    int code = PMPI_Iallreduce(MPI_IN_PLACE, &worst, 1, MPI_INT, MPI_MAX, comm, &request);
    code = code ? code : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
    if (err || code || !worst)
        return code;
    return ms_fail(worst, "the call has failed on another rank, whose error says why");
}

void ms_runtime_close(void)
{
    if (atomic_exchange(&is_open, false)) {
        PMPI_Send(NULL, 0, MPI_BYTE, 0, IDLE_TAG, private_self);
        PMPI_Wait(&idle, MPI_STATUS_IGNORE);
        PMPI_Comm_free(&private_self);
    }
#ifdef MS_HAVE_SESSIONS
    if (has_session)
        PMPI_Session_finalize(&session);
    has_session = false;
#endif
}
