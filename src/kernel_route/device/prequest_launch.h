/* The argument of the kernel that starts and completes matched requests, for streams and for legacy
 * calls. Both C and CUDA C++ read this file. */
#ifndef MS_KERNEL_ROUTE_DEVICE_PREQUEST_LAUNCH_H
#define MS_KERNEL_ROUTE_DEVICE_PREQUEST_LAUNCH_H

#include <mpistream_device/prequest.h>

enum {
    MS_LAUNCH_PREQUESTS = 64
};

enum ms_prequest_verb {
    MS_PREQUEST_START,
    MS_PREQUEST_WAIT,
    MS_PREQUEST_TEST,   /* answers whether a wait would end; with one share, it makes that too */
    MS_PREQUEST_READY,  /* answers only with an error class */
    MS_PREQUEST_ARRIVED /* answers for the first partition */
};

struct ms_prequest_launch {
    uint64_t ticket;  /* for the status of each request, or 0 in a graph */
    uint64_t answers; /* in a legacy call: a word for each request, in pinned memory */
    uint32_t verb, count;
    uint32_t first_partition, partitions;
    uint16_t ends[MS_LAUNCH_PREQUESTS]; /* the shares of each request and of those before it */
    uint64_t prequests[MS_LAUNCH_PREQUESTS];
};

#endif
