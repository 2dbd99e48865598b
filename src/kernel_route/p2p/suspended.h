/* Suspended transfers: receives and large sends whose start the stream has passed, and which the
 * engine has not started. With the engine's lock.
 *
 * Those of a channel form an epoch, which ends with a wait for all of them. That wait's kernel
 * claims the epoch, unless the engine has woken it first: because something else needs their place
 * in the order, or because a send has been suspended for long. */
#ifndef MS_KERNEL_ROUTE_P2P_SUSPENDED_H
#define MS_KERNEL_ROUTE_P2P_SUSPENDED_H

#include "engine/engine.h"
#include "kernel_route/channel/channel.h"
#include "p2p/transfer.h"

/* For an eager gate that the stream has passed. */
void ms_suspended_add(struct ms_channel *channel, struct ms_transfer *transfer);

/* For a gate that has declined, and so starts its transfers itself. */
void ms_suspended_forgo(struct ms_channel *channel, struct ms_gate *gate);

/* Starts the suspended transfers in order, unless a kernel has claimed them. Takes NULL. */
void ms_suspended_wake(struct ms_channel *channel);

/* For the gate whose kernel has claimed them: starts those that it has not taken. */
void ms_suspended_release(struct ms_channel *channel, const struct ms_gate *gate);

/* Wakes them, if there is a reason to. */
void ms_suspended_poll(struct ms_channel *channel);

bool ms_suspended_has_any(const struct ms_channel *channel);

/* As ms_engine_each_expectation(), for suspended receives. Takes NULL. */
void ms_suspended_each_expectation(const struct ms_channel *channel, ms_expectation_fn *visit,
                                   void *arg);

#endif
