/* The seam between the library and a kind of device. cuda_backend.c and cpu.c each fill one table.
 */
#ifndef MS_DEVICE_BACKEND_H
#define MS_DEVICE_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel_route/device/attempt.h"
#include "kernel_route/device/prequest_launch.h"

struct ms_device;
struct ms_vmm_ops;

enum {
    MS_BACKENDS = 2,
    MS_UUID_BYTES = 16
};

/* Lets another process on the node map an allocation. */
struct ms_export {
    char bytes[64];
};

/* One launch: of the copy kernel, of an attempt, or for matched requests. */
struct ms_kernel {
    const struct ms_launch *launch;
    const struct ms_attempt *attempt;
    unsigned blocks;
    bool reduces;
    void *replaces; /* in a capture, a node whose place it takes, or NULL */
    const struct ms_prequest_launch *prequests;
    uint64_t capture; /* that of its place */
    bool is_start;    /* it ends whether or not the peers make their calls */
};

/* Rows of bytes, each a pitch after the one before. */
struct ms_rows {
    char *to;
    const char *from;
    size_t bytes, count, to_pitch, from_pitch;
};

/* A queue is an in-order stream of work: a CUstream, or a thread. */
struct ms_backend {
    const char *name;
    int index;                    /* below MS_BACKENDS */
    bool is_known_to_mpi;         /* a CUDA-aware MPI can take its memory */
    const struct ms_vmm_ops *vmm; /* NULL if it has no such memory */

    /* These may be stuck while a stream waits, so the progress thread calls none of them. Those
     * that give something back may also wait for every stream of the device. */
    int (*pin)(struct ms_device *device, void *host, size_t bytes);
    void (*unpin)(struct ms_device *device, void *host);
    int (*alloc)(struct ms_device *device, size_t bytes, void **at);
    void (*free)(struct ms_device *device, void *at);
    int (*share)(struct ms_device *device, void *base, struct ms_export *export);
    void (*unmap)(struct ms_device *device, void *base);
    int (*open_queue)(struct ms_device *device, void **queue);
    void (*close_queue)(struct ms_device *device, void *queue);

    /* Loads the kernels, which waits for those that are running. Without may_wait it then gives
     * MPI_ERR_PENDING instead. May be NULL. */
    int (*load)(struct ms_device *device, bool may_wait);
    /* Fails once the device's context has been destroyed or has had a fatal error. */
    int (*check)(struct ms_device *device);

    /* True if the device is well and has no work. Launches then wait, until the unlock. */
    bool (*lock_if_idle)(struct ms_device *device);
    void (*unlock)(struct ms_device *device);

    /* Safe on the progress thread. MPI_ERR_PENDING says that another mapping is in the way. */
    int (*map)(struct ms_device *device, const struct ms_export *export, void **base);

    /* These append to a queue. signal sets *doorbell to 1, then waits until *flag has counted up to
     * value; either may be NULL. */
    int (*launch)(struct ms_device *device, void *queue, const struct ms_kernel *kernel);
    int (*signal)(struct ms_device *device, void *queue, uint32_t *doorbell, uint32_t *flag,
                  uint32_t value);
    int (*copy)(struct ms_device *device, void *queue, const struct ms_rows *rows); /* no kernel */
    int (*call)(struct ms_device *device, void *queue, void (*fn)(void *), void *arg);
    void (*prefetch)(struct ms_device *device, void *queue, const void *at, size_t bytes);

    /* An event marks a place in a queue that is not capturing. Recording it costs the device
     * nothing, and has_passed is safe on the progress thread. */
    int (*open_event)(struct ms_device *device, void **event);
    void (*close_event)(struct ms_device *device, void *event);
    int (*record)(struct ms_device *device, void *queue, void *event);
    bool (*has_passed)(struct ms_device *device, void *event);

    /* Gives the id of the capture that the queue is in, or 0. */
    int (*capture)(struct ms_device *device, void *queue, uint64_t *id);

    /* In a capture: the node that the queue's next work would follow, or NULL unless there is one.
     */
    void *(*last_node)(struct ms_device *device, void *queue);

    /* In a capture: whether the graph may be one that refuses stream memory waits. May be NULL. */
    bool (*needs_spin)(struct ms_device *device, void *queue);
    /* Has release called, on any thread, when the graph being captured and its copies are gone. */
    int (*bind)(struct ms_device *device, void *queue, void (*release)(void *), void *arg);

    int (*synchronize)(struct ms_device *device, void *queue);

    /* Waits for the graphs that have been launched, and so for all work. May be NULL. */
    void (*await_graphs)(struct ms_device *device);
};

#endif
