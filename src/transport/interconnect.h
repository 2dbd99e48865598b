/* What joins the GPUs of two processes on a node. It follows from what the two have announced, so
 * all their neighbours come to the same answer. */
#ifndef MS_TRANSPORT_INTERCONNECT_H
#define MS_TRANSPORT_INTERCONNECT_H

#include "transport/endpoint.h"

/* From the fastest. */
enum ms_interconnect {
    MS_SAME_GPU,
    MS_NVLINK, /* also where neither process sees the other's GPU, and so cannot ask */
    MS_PCIE,
    MS_ACROSS_SOCKETS,
    MS_INTERCONNECTS
};

/* The slowest between their GPUs of the device's kind. */
enum ms_interconnect ms_interconnect_between(const struct ms_endpoint *a,
                                             const struct ms_endpoint *b,
                                             const struct ms_device *device);

#endif
