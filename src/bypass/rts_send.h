/* What rts_send.c, which has the life of a send, shares with rts_move.c, which moves its data. */
#ifndef MS_BYPASS_RTS_SEND_H
#define MS_BYPASS_RTS_SEND_H

#include "bypass/rts.h"

struct ms_rts_send {
    struct ms_link link;
    struct ms_neighbour *to;
    struct ms_rndv_send data;
    struct ms_reservation staging;
    bool is_relayed, is_published;
    atomic_bool is_available; /* it is published, and no thread is working on its data */
    atomic_bool has_ring;     /* or will have: the worker stays for it */
    _Atomic uint64_t served_at;
};

/* Each has the RTS of the same index in the segment. Those past the count have never been used. */
extern struct ms_rts_send ms_rts_sends[MS_RTS_COUNT];
extern atomic_size_t ms_rts_send_count;

static inline struct ms_rts *ms_rts_of(const struct ms_rts_send *send)
{
    return &ms_own_segment()->rts[send - ms_rts_sends];
}

/* From the first until the second, a worker or the patrol may serve the send. */
void ms_rts_begin_serving(struct ms_rts_send *send);
void ms_rts_end_serving(struct ms_rts_send *send);

/* Makes the copies that its receiver waits for, if any. True if it has. */
bool ms_rts_serve(struct ms_rts_send *send);

/* Sends the worker away, whatever is left. */
void ms_rts_stop_serving(void);

#endif
