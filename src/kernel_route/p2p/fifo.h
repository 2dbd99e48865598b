/* The engine's side of the FIFOs through which kernels send. With the engine's lock.
 *
 * Two things keep MPI's order between the routes. A kernel matches only while the board's pending
 * is 0. And an envelope says how many messages the FIFO had before it, which the engine takes
 * first. */
#ifndef MS_KERNEL_ROUTE_P2P_FIFO_H
#define MS_KERNEL_ROUTE_P2P_FIFO_H

#include "kernel_route/channel/channel.h"
#include "p2p/transfer.h"

/* For an EAGER, a HEADER or an RTS that is about to be sent. */
void ms_fifo_stamp(const struct ms_comm *comm, int rank, struct ms_envelope *envelope);

/* Matches or keeps an EAGER, a HEADER or an RTS. */
ms_deliver_fn ms_fifo_deliver;

/* Removes a kept message from matching. The caller then frees it. */
void ms_fifo_remove(struct ms_arrival *arrival);

/* Counts a receive that has been posted, or with -1, that is no longer. */
void ms_fifo_count_posted(const struct ms_transfer *receive, int change);

/* Takes what is in the FIFOs, so that a probe finds it. */
void ms_fifo_drain(const struct ms_comm *comm, const struct ms_pattern *probe);

/* The channels' part of a pass. */
void ms_fifo_poll(void);

#endif
