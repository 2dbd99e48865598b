/* Which neighbours' device memory this process may map: that on its own GPU, and that on a GPU to
 * which a trial has passed. The other GPU need not be visible here. */
#ifndef MS_TRANSPORT_REACH_H
#define MS_TRANSPORT_REACH_H

#include "transport/endpoint.h"

/* For the program's threads, while no stream waits. Neighbours whose GPUs differ each show a
 * beacon, and in a later call try the other's. */
void ms_reach_explore(void);

bool ms_reach_shares_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device);

static inline bool ms_reach_is_untried(const struct ms_endpoint *endpoint,
                                       const struct ms_device *device)
{
    return endpoint->tried_from != device && !ms_reach_shares_gpu(endpoint, device);
}

static inline bool ms_reach_extends_to(const struct ms_endpoint *endpoint,
                                       const struct ms_device *device)
{
    return ms_reach_shares_gpu(endpoint, device) ||
           (endpoint->tried_from == device && !endpoint->obstacle);
}

#endif
