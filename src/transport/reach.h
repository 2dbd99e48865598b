/* Which neighbours' device memory this process may map: that on the same GPU, and that on a GPU to
 * which a trial has passed. Each pair of GPUs has its own trial, and the other GPU need not be
 * visible here. */
#ifndef MS_TRANSPORT_REACH_H
#define MS_TRANSPORT_REACH_H

#include "transport/endpoint.h"

/* For ms_endpoint_announce(): lists this process's GPUs in its inbox. */
void ms_reach_announce(void);

/* Neighbours whose GPUs differ each show a beacon, and in a later call try the other's. A trial can
 * be stuck while a stream waits, so without may_block a worker makes it. True while another thread
 * is at it. */
bool ms_reach_explore(bool may_block);

/* For the watchdog: makes the trials due again that lacked a beacon or its mapping, as on a GPU
 * that was full. False if there are none. */
bool ms_reach_retry(void);

/* Whether the neighbour has announced the device's GPU; and whether it has no other of that back
 * end. */
bool ms_reach_uses_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device);
bool ms_reach_shares_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device);

/* Of the way from the device to the GPU on which the neighbour's rkey lies. */
bool ms_reach_is_untried(const struct ms_endpoint *endpoint, const struct ms_rkey *rkey,
                         const struct ms_device *device);
bool ms_reach_extends_to(const struct ms_endpoint *endpoint, const struct ms_rkey *rkey,
                         const struct ms_device *device);

/* Whether the device reaches some GPU on which the neighbour has kernels. */
bool ms_reach_extends_to_any(const struct ms_endpoint *endpoint, const struct ms_device *device);

#endif
