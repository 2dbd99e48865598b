/* Streams. */
#ifndef MS_COMM_STREAM_H
#define MS_COMM_STREAM_H

#include <mpistream.h>
#include <pthread.h>

#include "device/buffer.h"
#include "device/device.h"
#include "util/error.h"
#include "util/map.h"

/* The gates of one stream that have not rung, in order, so that only the first needs polling. */
struct ms_gate_queue {
    struct ms_link link;
    struct ms_list gates;
    uint64_t quiet_since; /* when the first was last found to have an event that had not passed */
};

/* The latest gate in a capture, if later starts may share its node. */
struct ms_open_node {
    uint64_t capture;
    void *node;
    const struct ms_gate *gate;
};

/* A thread's open group, as far as its stream knows it: see engine/stream_group.h. */
struct ms_open_group {
    struct ms_link link; /* among those of the thread */
    struct ms_stream *stream;
};

enum ms_stream_kind {
    MS_STREAM_SERIAL,  /* MPICH's plain context: nothing to wait for, nothing to enqueue on */
    MS_STREAM_QUEUE,   /* a cpu stream, or a CUDA stream that the program created */
    MS_STREAM_DEFAULT, /* a CUDA default stream, of whichever context is current */
    MS_STREAM_DEVICE   /* every stream of the current context */
};

struct ms_stream {
    MPIX_Stream handle; /* valid while the stream lives */
    atomic_bool freed;  /* by the program */
    enum ms_stream_kind kind;
    struct ms_device *device; /* for MS_STREAM_QUEUE */
    void *queue;
    unsigned blocks;        /* likewise: see struct ms_place */
    _Atomic(void *) escort; /* a cpu queue: see engine/escort.h */
    atomic_int groups;      /* that are open. Only a per-thread stream can have several */
    bool per_thread;
    bool in_background;                       /* other streams compute beside it */
    _Atomic(struct ms_device *) first_device; /* for MS_STREAM_DEFAULT, once it has had a gate */
    pthread_mutex_t order;                    /* held from a gate's planning to its last launch */
    struct ms_open_node open_node;

    _Alignas(64) atomic_int refs;
    _Alignas(64) struct ms_gate_queue gates;
    _Alignas(64) atomic_bool has_error;
    struct ms_lock error_lock;
    struct ms_error error;
};

/* A CUDA stream by its handle, a cpu stream, or a stream of another kind. */
int ms_stream_create_cuda(void *handle, struct ms_stream **stream);
int ms_stream_create_cpu(struct ms_stream **stream);
int ms_stream_create(enum ms_stream_kind kind, void *queue, struct ms_stream **stream);

/* Gives NULL for MPIX_STREAM_NULL. */
int ms_stream_find(MPIX_Stream handle, struct ms_stream **stream);

/* All of these take NULL, which stands for MPIX_STREAM_NULL. The last three fail inside a group. */
struct ms_stream *ms_stream_retain(struct ms_stream *stream);
void ms_stream_release(struct ms_stream *stream);
int ms_stream_locate(struct ms_stream *stream, struct ms_place *place);
int ms_stream_place(struct ms_stream *stream, struct ms_place *place);
int ms_stream_synchronize(struct ms_stream *stream);
int ms_stream_check_ungrouped(struct ms_stream *stream);

static inline bool ms_stream_has_groups(const struct ms_stream *stream)
{
    return stream && atomic_load_explicit(&stream->groups, memory_order_relaxed);
}

/* Gives this thread's group, or NULL. It fails if another thread's has the stream to itself. */
int ms_stream_find_group(struct ms_stream *stream, struct ms_open_group **group);

/* An open group holds a reference to its stream. */
int ms_stream_open_group(struct ms_stream *stream, struct ms_open_group *group);
void ms_stream_close_group(struct ms_open_group *group);

/* For the end of the library: fails if any thread has a group open. */
int ms_stream_check_all_ungrouped(void);

/* The two halves of ms_stream_synchronize(). */
int ms_stream_wait(struct ms_stream *stream);
int ms_stream_take_error(struct ms_stream *stream);

/* Keeps the thread's last failure for the next synchronization, unless one is kept already. */
void ms_stream_defer(struct ms_stream *stream, int code);

/* Waits for the cpu streams, whose work may still enqueue more. */
void ms_stream_drain_all(void);
void ms_stream_close_all(void);

#endif
