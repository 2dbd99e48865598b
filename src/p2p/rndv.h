/* The rendezvous of a transfer: which side copies, at which gate, and when the bulk takes over.
 *
 * The sender of a long message depends on the receiver's copies unless it can push, and with a ring
 * the receiver depends on the sender's too. In a process that has never enqueued, a worker makes
 * those while the program is elsewhere. In others that could be stuck, so the start of a send holds
 * its stream until the ring has had the whole message. Any gate that waits for a long send helps
 * the receives: see help.h. Where nothing flows for as long as the bulk would
 * take, the rest goes that way. All of this needs the engine's lock. */
#ifndef MS_P2P_RNDV_H
#define MS_P2P_RNDV_H

#include "engine/gate.h"
#include "transport/rndv.h"

struct ms_transfer;

/* A receiver gets this long to come to its wait before the message goes through the host. */
enum {
    MS_HOST_GRACE_NS = 500000
};

/* ---- The sender: rndv_send.c ---- */

/* What the sender knows of the memory that the latest CTS names. */
enum ms_target_state {
    MS_TARGET_UNTRIED,
    MS_TARGET_MAPPED,
    MS_TARGET_UNREACHED /* and it has asked for another way */
};

struct ms_send_rndv {
    struct ms_rndv_send data;
    char *target;
    struct ms_mapping *mapping;
    enum ms_target_state target_state;
    bool is_landing; /* the target is a block of the receiver's */
    bool is_relayed; /* through device memory of either side's */
    bool is_staged;  /* the rest has gone to the host, for the bulk */
};

/* For a send of device memory. False if it has to go through the host. */
bool ms_send_rndv_open(struct ms_transfer *send);
void ms_send_rndv_close(struct ms_transfer *send);

/* Whether the receiver may still pull it. Serving and polling are only for such a send. */
bool ms_send_rndv_is_offered(const struct ms_transfer *send);
unsigned ms_send_rndv_serve(struct ms_transfer *send, struct ms_gate *gate);
void ms_send_rndv_poll(struct ms_transfer *send);

/* Takes a CTS or a CANNOT_PULL. */
void ms_send_rndv_hear(struct ms_transfer *send, const struct ms_envelope *envelope);

/* Once the copy of its push is done. It ends the transfer. */
void ms_send_rndv_end_push(struct ms_transfer *send);

/* Once the receiver pulls no more: has so many of the other bytes staged on the host. */
void ms_send_rndv_stage(struct ms_transfer *send, size_t bytes);

/* ---- The receiver: rndv_receive.c ---- */

struct ms_receive_rndv {
    struct ms_rndv_receive data;
    struct ms_block *landing;
    uint64_t asked_at; /* or 0 */
    bool is_long, has_tried_landing, has_told_refusal;
};

/* With the payload of the RTS that has matched. */
void ms_receive_rndv_open(struct ms_transfer *receive, const void *payload);
void ms_receive_rndv_close(struct ms_transfer *receive);

/* For one in MS_AGREED. Serving gives 0 only if it has left that phase. */
unsigned ms_receive_rndv_serve(struct ms_transfer *receive, struct ms_gate *gate);
bool ms_receive_rndv_poll(struct ms_transfer *receive);

/* Takes an ASK or a DONE. */
void ms_receive_rndv_hear(struct ms_transfer *receive, const struct ms_envelope *envelope);

/* For help.c: pulls if the sender depends on that. True if it has queued a copy. */
bool ms_receive_rndv_help(struct ms_transfer *receive, struct ms_device *device,
                          struct ms_gate *gate);

#endif
