/* The rings through which kernels pass data that does not go straight from buffer to buffer.
 *
 * A process has one in device memory, which its peers map. Peer access across sockets is slower
 * than the way through the host, so peers on another socket fill a second one, in its inbox. One
 * kernel at a time has both. */
#ifndef MS_KERNEL_ROUTE_CHANNEL_RING_H
#define MS_KERNEL_ROUTE_CHANNEL_RING_H

#include "kernel_route/channel/channel.h"

/* The one in device memory, or NULL. The first call allocates it. */
const struct ms_block *ms_device_ring(void);

/* On the program's thread: pins our host ring and those of the peers on other sockets, and tells
 * them. False if ours is not pinned. */
bool ms_host_rings_open(const struct ms_channel *channel);

/* After that: our host ring in a peer's addresses, or 0 if that one is to fill the other. */
uint64_t ms_host_ring_in(const struct ms_channel *channel, int place);

/* At the end. The home device may be gone. */
void ms_rings_close(bool is_home_alive);

#endif
