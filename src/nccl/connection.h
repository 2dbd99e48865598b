/* Connections: the NCCL communicators behind stream communicators.
 *
 * Duplicates have one stream, on which all ranks have to put their collectives in one order. So
 * they share a connection, unless threads may make legacy calls on them at once. */
#ifndef MS_NCCL_CONNECTION_H
#define MS_NCCL_CONNECTION_H

#include "comm/comm.h"
#include "util/settings.h"

struct ms_connection {
    struct ms_link link;
    pthread_mutex_t lock; /* for calls into NCCL */
    void *nccl;           /* NULL until it is connected, and after a failure */
    struct ms_device *device;
    struct ms_stream *stream;
    struct ms_error failure;
    atomic_int users; /* of the program's communicators */
    enum ms_nccl_use use;
    bool is_shared, is_captured, is_fatal;
};

/* Gives a communicator a connection that is not connected yet. */
int ms_nccl_create(struct ms_comm *comm, enum ms_nccl_use use, bool is_shared);

/* Collective: connects it. */
int ms_nccl_connect_on(struct ms_comm *comm, struct ms_device *device);

/* Collective, when the program frees a communicator. Takes NULL. */
void ms_nccl_leave(struct ms_comm *comm);

/* Collective. With the connection's lock, in the device's context. */
int ms_nccl_connect(struct ms_comm *comm, struct ms_device *device);

/* Waits for a queue on which NCCL works, and keeps the rest of MPI going meanwhile. */
int ms_nccl_await(struct ms_device *device, void *queue);

/* For the watchdog: releases the streams of connections that have failed. */
void ms_nccl_patrol(void);

void ms_nccl_close_all(void);

#endif
