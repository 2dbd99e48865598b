/* Pending sends: small ones without credit, which keep their data until the receiver fetches it.
 * See flow.h. With the engine's lock, unless it says otherwise. */
#ifndef MS_P2P_PENDING_H
#define MS_P2P_PENDING_H

#include "engine/engine.h"
#include "p2p/transfer.h"

bool ms_pending_prepare_slow(struct ms_transfer *send, const struct ms_place *place);

/* For prepare, without the lock. A small send is usually packed ahead, and no stream waits for it.
 * True, with the estimate, if this one is neither, since its credits have run out. With data on a
 * device, it is then pending whatever it has by its start. */
static inline bool ms_pending_prepare(struct ms_transfer *send, const struct ms_place *place)
{
    return atomic_load_explicit(&ms_engine.pending_sends, memory_order_relaxed) &&
           ms_pending_prepare_slow(send, place);
}

/* Sends the HEADER. */
void ms_pending_start(struct ms_transfer *send);

unsigned ms_pending_serve(struct ms_transfer *send, struct ms_gate *gate);

/* Takes a FETCH or a CANCELLED. */
void ms_pending_hear(struct ms_transfer *send, const struct ms_envelope *envelope);

/* Sends what may overdraw by now. True if some send is left whose receiver has no progress thread.
 */
bool ms_pending_patrol(void);

#endif
