/* A buffer of the program's or of ours: where its bytes are, and how they are laid out. */
#ifndef MS_DEVICE_BUFFER_H
#define MS_DEVICE_BUFFER_H

#include <mpi.h>

#include "datatype/layout.h"
#include "device/memory.h"
#include "device/pool.h"

/* Bytes in packed order, from some point on. It owns nothing. */
struct ms_view {
    char *at;                 /* the first byte, or the origin of the layout */
    struct ms_layout *layout; /* NULL if contiguous */
    size_t skip;              /* packed bytes of the layout that come before the view */
    struct ms_device *device; /* NULL for host memory */
    const struct ms_backend *pinned;
    bool is_mixed; /* it has a device and a layout, but some pieces are in host memory */
};

struct ms_buffer {
    struct ms_view view; /* holds a reference to its layout */
    size_t bytes;
    struct ms_memory memory;
    const char *low; /* the lowest address that it touches... */
    size_t span;     /* ...and the distance to the highest */
};

/* A buffer as a call names it, in a form that outlives the datatype's handle. */
struct ms_elements {
    void *buf;
    MPI_Count count;
    struct ms_layout *layout; /* NULL if the count is 0 */
};

static inline size_t ms_elements_bytes(const struct ms_elements *elements)
{
    return elements->layout ? (size_t)elements->count * elements->layout->size : 0;
}

/* Where work for a buffer is being put: a stream, or with no device, nowhere yet. */
struct ms_place {
    struct ms_device *device;
    void *queue;
    uint64_t capture;
    unsigned blocks; /* that fill its part of the device, or 0 if it has all */
    bool is_apart;   /* from the stream's other queues: those of other threads or contexts */
    bool is_grouped; /* the call is one of a group: see engine/stream_group.h */
};

/* A layout's words in device memory. */
struct ms_layout_copy {
    struct ms_device *device;
    struct ms_block *source, *words;
    atomic_bool arrived;
    struct ms_layout_copy *next;
};

bool ms_buffer_check_host(const void *buf, MPI_Datatype type);

/* The wrappers' quick test. False may also mean that a closer look is needed. */
static inline bool ms_buffer_is_host(const void *buf, MPI_Datatype type)
{
    return !ms_memory_has_devices() || ms_buffer_check_host(buf, type);
}

/* Checks the arguments and describes the buffer, as seen from place if that is given. near, if
 * given, is an open buffer that may be in the same allocation. Does ms_buffer_sync_memops(). */
int ms_buffer_open_near(const void *buf, MPI_Count count, MPI_Datatype type,
                        const struct ms_place *place, const struct ms_buffer *near,
                        struct ms_buffer *buffer);

static inline int ms_buffer_open(const void *buf, MPI_Count count, MPI_Datatype type,
                                 const struct ms_place *place, struct ms_buffer *buffer)
{
    return ms_buffer_open_near(buf, count, type, place, NULL, buffer);
}

int ms_buffer_open_elements(const struct ms_elements *elements, struct ms_buffer *buffer);

void ms_buffer_close(struct ms_buffer *buffer);

/* Before a buffer is used again, or with for_good, by a graph: the program may have unpinned it, or
 * allocated it anew. */
void ms_buffer_refresh(struct ms_buffer *buffer, bool for_good);

/* Before a legacy call uses a buffer again: waits for the program's cudaMemcpy and cudaMemset on
 * it. Does nothing on the library's threads. */
void ms_buffer_sync_memops(const struct ms_buffer *buffer);

/* Puts what the copy kernel needs before it touches the buffer on the place's queue: the layout,
 * and a prefetch of managed memory. Without a place, does it now, after ms_buffer_sync_memops(). */
int ms_buffer_prepare(const struct ms_buffer *buffer, const struct ms_place *place);

/* Likewise in the call that has opened the buffer, and so has waited for plain copies on it. */
int ms_buffer_prepare_new(const struct ms_buffer *buffer, const struct ms_place *place);

/* Says that the queue has got past what ms_buffer_prepare() put there. */
void ms_buffer_prepared(const struct ms_buffer *buffer);

/* Whether peers could map the buffer, and it is contiguous or may have gaps. */
bool ms_buffer_is_exportable(const struct ms_buffer *buffer, bool with_gaps);

/* The copy that ms_buffer_prepare() has made. */
struct ms_layout_copy *ms_layout_copy_on(struct ms_layout *layout, struct ms_device *device);

static inline struct ms_view ms_view_from(struct ms_view view, size_t offset)
{
    if (view.layout)
        view.skip += offset;
    else
        view.at += offset;
    return view;
}

static inline struct ms_view ms_view_of_host(const void *at)
{
    return (struct ms_view){.at = (char *)at};
}

/* Of a mixed view: its start, as one that is not. Shortens *bytes to what lies in that memory. */
struct ms_view ms_view_unmix(struct ms_view view, size_t *bytes);

/* count elements of a type at an address in host memory. */
struct ms_view ms_view_of_elements(const void *buf, size_t count, struct ms_layout *layout);

struct ms_view ms_view_of_block(const struct ms_block *block);
void ms_rkey_of_block(const struct ms_block *block, struct ms_rkey *rkey);

#endif
