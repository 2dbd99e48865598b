/* An operation of the bypass: one send or receive on a communicator that has the bypass, which may
 * turn out to be a rendezvous.
 *
 * Any receive from a neighbour may, whatever its memory: see host_receive.h. A send of host memory
 * needs no operation. */
#ifndef MS_BYPASS_OP_H
#define MS_BYPASS_OP_H

#include "bypass/rts.h"
#include "staged/staged.h"

/* The lock of the bypass guards a receive's transitions, but for the one from due to done, which
 * the thread that copies makes. A send is its waiter's alone. */
enum ms_bypass_state {
    MS_BYPASS_DONE,
    MS_BYPASS_IN_MPI,
    MS_BYPASS_DUE,       /* a receive has a copy to make, or is making it */
    MS_BYPASS_DELIVERED, /* a send's placeholder has arrived, maybe only at a probe */
    MS_BYPASS_SENDING    /* a send waits for its data to leave the device */
};

struct ms_bypass_op {
    struct ms_link link;
    struct ms_comm *comm;
    const char *name;
    bool sends, synchronous;
    _Atomic enum ms_bypass_state state;
    int rank, tag;

    struct ms_staged *staged; /* the shadow of device memory, for a message through the MPI */
    MPI_Request persistent;   /* the MPI's, of a persistent call */
    MPI_Request inner;
    MPI_Status status;
    int code;              /* the MPI's, which it has raised */
    struct ms_error error; /* ours */

    struct ms_exported *exported; /* the buffer of a persistent call */

    /* Of a send. */
    struct ms_rts_send *rts_send;
    uint64_t next_push;
    void *snapshot; /* of a buffer that the call also receives into */

    /* Of a receive. */
    struct ms_elements target; /* that the MPI gets: the shadow, or else the program's buffer */
    uint64_t key;              /* under which it is posted, or 0 */
    struct ms_posted_buffer *posted;
    struct ms_rts *rts;
    bool shares_buffer; /* with another receive that is in the MPI */

    /* Of a receive whose request, inner, is the program's. */
    struct ms_bypass_op *next; /* in host_receive.c's table */
    bool is_watched, is_persistent, is_started;
    bool is_busy; /* a wait has the request, and may have ended it */

    struct ms_rndv_receive pull; /* while it has an RTS */

    /* Open while a receive pulls, and all along for a send of device memory. */
    struct ms_buffer buffer;
};

/* Moves these along, and the process's other receives. */
void ms_bypass_progress(struct ms_bypass_op *const *ops, size_t count, enum ms_wait_mode mode);

void ms_bypass_wait(struct ms_bypass_op *op);

static inline bool ms_bypass_is_done(const struct ms_bypass_op *op)
{
    return op->state == MS_BYPASS_DONE;
}

/* Of one that is done. A failure that is ours to raise is described. */
int ms_bypass_result(const struct ms_bypass_op *op, MPI_Status *status);

int ms_bypass_cancel(struct ms_bypass_op *op);

/* At MPI_Finalize, for a receive that no neighbour will match: leaves it to the MPI. */
void ms_bypass_abandon(struct ms_bypass_op *op);

/* Describes a side of a call. The operation is done, and has nothing in the MPI. */
void ms_bypass_init(struct ms_bypass_op *op, struct ms_comm *comm, const struct ms_call *call,
                    bool sends);

/* Undoes that, for one that is done. */
void ms_bypass_clear(struct ms_bypass_op *op);

/* The same with memory of its own. The second takes NULL. */
int ms_bypass_create(struct ms_comm *comm, const struct ms_call *call, bool sends,
                     struct ms_bypass_op **op);
void ms_bypass_destroy(struct ms_bypass_op *op);

/* The rest is for the files of this folder. */

static inline void ms_bypass_enter(struct ms_bypass_op *op, enum ms_bypass_state state)
{
    atomic_store_explicit(&op->state, state, memory_order_release);
}

/* For ms_export_buffer(). */
static inline struct ms_exported **ms_bypass_export_holder(struct ms_bypass_op *op)
{
    return op->persistent != MPI_REQUEST_NULL ? &op->exported : NULL;
}

/* With the lock. True once the MPI's request is complete. */
bool ms_bypass_test(struct ms_bypass_op *op);

#ifdef MS_HAVE_LARGE_COUNT
#define MS_WITH_COUNT(name, buf, count, ...) name##_c(buf, count, __VA_ARGS__)
#else
#define MS_WITH_COUNT(name, buf, count, ...) name(buf, (int)(count), __VA_ARGS__)
#endif

#endif
