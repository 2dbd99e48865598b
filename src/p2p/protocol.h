/* The point-to-point protocol of full stream communicators.
 *
 * A small message is one EAGER; or without credit, HEADER, FETCH, DATA: see flow.h.
 * A large one starts with an RTS, and goes one of three ways:
 *
 *   pull    RTS (rkey), CTS, [FILLED], PULLING, the receiver copies, DONE
 *   push    RTS (rkey), CTS, [FILLED], ASK, PUSH, the sender copies, DONE
 *   bulk    RTS, [CTS, ASK], BULK, chunks through the MPI
 *
 * Whichever side first waits for the message makes the copy, so neither needs the other to reach
 * its wait. The receiver decides between its own pull and the sender's ASK. If it cannot map the
 * rkey after all, it sends CANNOT_PULL, and the sender is sure to ASK: see engine/deferred.h. */
#ifndef MS_P2P_PROTOCOL_H
#define MS_P2P_PROTOCOL_H

#include "transport/transport.h"

/* Those up to CANCEL carry context, source and tag. The others name their transfer in "to". */
enum ms_message_kind {
    MS_EAGER,  /* "from" is set if the sender wants a DONE once it is matched */
    MS_HEADER, /* the payload is a struct ms_flow_address */
    MS_DATA,   /* "from" as in its HEADER */
    MS_RTS,    /* the payload, if any, is a struct ms_offer */
    MS_CANCEL, /* the payload is a struct ms_return_address */
    MS_CTS,    /* "bytes" is what the receiver takes; the payload, if any, its buffer's rkey */
    MS_FILLED, /* the offered rkey now holds the message */
    MS_ASK,    /* the sender is at its wait, and can make a copy */
    MS_PULLING,
    MS_CANNOT_PULL,
    MS_PUSH, /* into the receiver's buffer, or the rkey in the payload */
    MS_BULK, /* "bytes" as in CTS, and "tag" for the chunks */
    MS_FETCH,
    MS_DONE,
    MS_CANCELLED
};

enum ms_message_flag {
    MS_IS_FILLED = 1,  /* RTS: no FILLED will follow */
    MS_CAN_PUSH = 2,   /* ASK: the sender has mapped the receiver's buffer */
    MS_CANNOT_MAP = 4, /* ASK: nor could it map the rkey of a PUSH. CANNOT_PULL: nor any other */
    MS_COUNTED = 8,  /* EAGER, RTS: it is pending on a board, and "to" has its stamp: see fifo.h */
    MS_CHARGED = 16, /* EAGER: it holds credits until it is received */
    MS_SYNCHRONOUS = 32 /* HEADER: only a receive may fetch it */
};

struct ms_return_address {
    uint64_t fabric;
    int64_t rank;
};

#endif
