/* The copies of a transfer, and how they keep pace with its bulk.
 *
 * A message that is longer than the window needs copies until it is nearly through, whether or not
 * its program has come to the wait. In a process that has never enqueued, a worker makes them. In
 * others that could be stuck, so the start of a send holds its stream while the message flows, and
 * meanwhile helps the long receives: see help.h. Where nothing flows for a while, the window
 * gives way. All of this needs the engine's lock. */
#ifndef MS_P2P_PIPELINE_H
#define MS_P2P_PIPELINE_H

#include "p2p/transfer.h"

/* Notes what has been copied, and queues what more it can. Gives what the transfer needs. */
unsigned ms_pipeline_serve(struct ms_transfer *transfer, struct ms_gate *gate);

/* For help.c. True if it has queued a copy. */
bool ms_pipeline_help(struct ms_transfer *receive, struct ms_gate *gate);

/* Lets the chunks go that are ready. True if some of those are not finished. */
bool ms_pipeline_poll(struct ms_transfer *transfer);

/* For a transfer that has begun its bulk, and one that ends. */
void ms_pipeline_begin(struct ms_transfer *transfer);
void ms_pipeline_end(struct ms_transfer *transfer);

#endif
