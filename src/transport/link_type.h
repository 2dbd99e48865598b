/* What joins the GPUs of two processes on a node. It follows from what the two have announced, so
 * all their neighbours come to the same answer. */
#ifndef MS_TRANSPORT_LINK_TYPE_H
#define MS_TRANSPORT_LINK_TYPE_H

#include "transport/endpoint.h"

/* From the fastest. */
enum ms_link_type {
    MS_SAME_GPU,
    MS_NVLINK, /* also where neither process sees the other's GPU, and so cannot ask */
    MS_PCIE,
    MS_ACROSS_SOCKETS,
    MS_LINK_TYPES
};

/* The slowest between their GPUs of the device's kind. */
enum ms_link_type ms_link_type_between(const struct ms_endpoint *a, const struct ms_endpoint *b,
                                       const struct ms_device *device);

#endif
