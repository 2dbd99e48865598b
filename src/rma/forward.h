/* A call on a window of the MPI's own, made on host shadows of its device buffers.
 *
 * The MPI may use a shadow until a synchronization call completes the operation, so until then the
 * window keeps it as a loan. That call then copies the results to the device. */
#ifndef MS_RMA_FORWARD_H
#define MS_RMA_FORWARD_H

#include "rma/window.h"

enum ms_rma_buffer {
    MS_ORIGIN,
    MS_COMPARE,
    MS_RESULT,
    MS_RMA_BUFFERS
};

struct ms_forward {
    struct ms_call call;
    struct ms_buffer buffers[MS_RMA_BUFFERS];
    struct ms_device *device; /* of any of them */

    /* Of the run in progress. */
    struct ms_loan *loan;
    uint64_t loans_before;
    struct ms_list due; /* loans that the MPI is done with */
};

/* Describes the call's buffers. The caller closes it even after a failure. */
int ms_forward_open(const struct ms_call *call, const struct ms_place *place,
                    struct ms_forward *forward);
void ms_forward_close(struct ms_forward *forward);

int ms_forward_prepare(struct ms_forward *forward, const struct ms_place *place);

/* The steps of a run, in order. The copies of one are done before the next. */
int ms_forward_copy_in(struct ms_forward *forward, struct ms_copier *copier, unsigned *pending);
int ms_forward_call(struct ms_forward *forward, struct ms_win *win); /* may block */
void ms_forward_collect(struct ms_forward *forward,
                        struct ms_win *win); /* with the window's lock */
int ms_forward_copy_out(struct ms_forward *forward, struct ms_copier *copier, unsigned *pending);
void ms_loans_release(struct ms_list *loans);

/* A whole legacy call, once the stream has been waited for. win is NULL if it has no record. */
int ms_forward_run(const struct ms_call *call, struct ms_win *win);

#endif
