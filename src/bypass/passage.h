/* A passage: one send or receive on a communicator with a circle, which may turn out to be a
 * handoff.
 *
 * Any receive from a neighbour may, whatever its memory: see watch.h. A send of host memory needs
 * no passage. */
#ifndef MS_BYPASS_PASSAGE_H
#define MS_BYPASS_PASSAGE_H

#include "bypass/handoff.h"
#include "staged/staged.h"

enum ms_passage_state {
    MS_PASSAGE_DONE,
    MS_PASSAGE_IN_MPI,
    MS_PASSAGE_EMPTY,   /* a receive has an empty message, and has yet to find out what that is */
    MS_PASSAGE_DUE,     /* a receive has a copy to make */
    MS_PASSAGE_OFFERING /* a send's placeholder is out, and the data has not left its buffer */
};

struct ms_passage {
    struct ms_link link;
    struct ms_circle *circle;
    const char *name;
    bool sends, synchronous;
    enum ms_passage_state state;
    void *buf;
    MPI_Count count;
    MPI_Datatype type;
    int rank, tag;

    struct ms_staged *staged; /* the shadow of device memory, for a message through the MPI */
    MPI_Request persistent;   /* the MPI's, of a persistent call */
    MPI_Request inner;
    MPI_Status status;
    int code;              /* the MPI's, which it has raised */
    struct ms_error error; /* ours */
    struct ms_holds holds;
    struct ms_passage *next; /* among the orphans, or in watch.c's table */

    /* Of a send. */
    struct ms_offered *offered;
    uint64_t offering_since;
    void *snapshot; /* of a buffer that the call also receives into */

    /* Of a receive. */
    uint64_t order; /* its number among the receives that have been posted */
    uint64_t after; /* those with lower numbers were in the MPI before it */
    struct ms_handoff *handoff;
    bool is_blocking; /* then it is not listed until it is due */

    /* Of a receive whose request, inner, is the program's. */
    bool is_watched, is_reusable, is_started;
    bool is_busy; /* a wait has the request, and may have ended it */

    struct ms_pull pull;

    /* Open while a receive pulls, and all along for a send of device memory. */
    struct ms_buffer buffer;
};

/* Moves these along, and the process's other receives. With may_wait, copies may be put off for a
 * moment, until more of these have theirs. */
void ms_passage_advance(struct ms_passage *const *passages, size_t count, bool may_wait);

void ms_passage_wait(struct ms_passage *passage);

static inline bool ms_passage_is_done(const struct ms_passage *passage)
{
    return __atomic_load_n(&passage->state, __ATOMIC_ACQUIRE) == MS_PASSAGE_DONE;
}

/* Of one that is done. A failure that is ours to raise is described. */
int ms_passage_result(const struct ms_passage *passage, MPI_Status *status);

int ms_passage_cancel(struct ms_passage *passage);

/* Describes a side of a call. The passage is done, and has nothing in the MPI. */
void ms_passage_init(struct ms_passage *passage, struct ms_circle *circle,
                     const struct ms_call *call, bool sends);

/* Undoes that, for one that is done. */
void ms_passage_clear(struct ms_passage *passage);

/* For one from malloc, or NULL. If it is not done, later calls finish it. */
void ms_passage_free(struct ms_passage *passage);

extern _Atomic(struct ms_passage *) ms_passage_orphans;

void ms_passage_serve_orphans(void);
void ms_passage_close(void);

/* The rest is for the files of this folder, with the lock. */

static inline void ms_passage_finish(struct ms_passage *passage)
{
    __atomic_store_n(&passage->state, MS_PASSAGE_DONE, __ATOMIC_RELEASE);
}

/* Should it get a placeholder, a receive needs its type after the program has freed that. */
void ms_passage_keep_type(struct ms_passage *receive);

/* True once the MPI's request is complete. */
bool ms_passage_test(struct ms_passage *passage);

#endif
