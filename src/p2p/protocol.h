/* The point-to-point protocol of full stream communicators.
 *
 * A small message is one EAGER; or without credit, HEADER, FETCH, DATA: see flow.h. A large one
 * starts with an RTS, which within a node names a rendezvous: see transport/rndv.h. It goes one of
 * three ways:
 *
 *   pull    RTS, CTS, the receiver copies, DONE
 *   push    RTS, CTS, [ASK, CTS], the sender copies, DONE
 *   bulk    RTS, [CTS, ASK], BULK, chunks through the MPI
 *
 * Whichever side first waits for the message makes the copy, so neither needs the other to reach
 * its wait. A sender that cannot reach the receive buffer asks for another way: a block of the
 * receiver's device memory, or else the bulk. */
#ifndef MS_P2P_PROTOCOL_H
#define MS_P2P_PROTOCOL_H

#include "transport/transport.h"

/* Those up to CANCEL carry context, source and tag. The others name their transfer in "to". */
enum ms_message_kind {
    MS_EAGER,  /* "from" is set if the sender wants a DONE once it is matched */
    MS_HEADER, /* the payload is a struct ms_flow_address */
    MS_DATA,   /* "from" as in its HEADER */
    MS_RTS,    /* the payload, if any, is the number of its rendezvous */
    MS_CANCEL, /* the payload is a struct ms_return_address */
    MS_CTS,    /* "bytes" is what the receiver takes. The rendezvous has a new target */
    MS_ASK,
    MS_CANNOT_PULL, /* wakes a sender whose rendezvous has been refused */
    MS_BULK,        /* "bytes" is what it has yet to get, and "tag" for the chunks */
    MS_FETCH,
    MS_DONE,
    MS_CANCELLED
};

enum ms_message_flag {
    MS_ONLY_BULK = 1,   /* ASK: the sender has no other way left */
    MS_CHARGED = 2,     /* EAGER: it holds credits until it is received */
    MS_SYNCHRONOUS = 4, /* HEADER: only a receive may fetch it */
    MS_COUNTED = 8, /* EAGER, RTS: it is pending on a board, and "to" has its stamp: see fifo.h */
    MS_HAS_CREDIT = 16 /* HEADER: it is pending only because it was not packed ahead */
};

struct ms_return_address {
    uint64_t fabric;
    int64_t rank;
};

#endif
