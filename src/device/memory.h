/* What kind of memory an address is in. */
#ifndef MS_DEVICE_MEMORY_H
#define MS_DEVICE_MEMORY_H

#include <stdatomic.h>

#include "device/backend.h"

struct ms_memory {
    struct ms_device *device;        /* NULL for host memory */
    const struct ms_backend *pinned; /* the back end that reaches this host memory, if any */
    bool managed;
    bool syncs_memops; /* cudaMemcpy and cudaMemset wait for the GPU already */
    bool is_vmm;       /* it may be exported by pieces: see vmm.h */
    bool exportable;   /* as a whole; then the rest describes the allocation */
    uint64_t id;       /* never used again in this process */
    char *base;
    size_t size;
};

/* A mapping holds whole pages of this size. */
enum {
    MS_DEVICE_PAGE = 2 << 20
};

/* A place in an allocation that a peer on the node can map. It travels in messages. */
struct ms_rkey {
    uint64_t id; /* 0 if there is no rkey */
    uint64_t base, size, offset;
    uint64_t device;    /* the owner's address of it */
    uint16_t backend;   /* its index */
    uint16_t control;   /* from 1: see transport/export.h. 0 for the library's own memory */
    bool is_exportable; /* with or without an id: it is cudaMalloc memory */
    bool is_vmm;        /* see transport/vmm_share.h */
    struct ms_export export;
};

/* Set once the process has initialized CUDA or allocated guarded memory. */
extern atomic_bool ms_memory_devices_seen;

bool ms_memory_look_for_devices(void);

/* False while no address can be in device memory. Initializes nothing. */
static inline bool ms_memory_has_devices(void)
{
    return atomic_load_explicit(&ms_memory_devices_seen, memory_order_relaxed) ||
           ms_memory_look_for_devices();
}

bool ms_memory_is_device(const void *at);

/* Opens the device that the memory belongs to, if that is new. */
int ms_memory_query(const void *at, struct ms_memory *memory);

/* Whether the host can read the address. It costs a system call. */
bool ms_memory_is_readable(const void *at);

/* For the start of an exportable allocation. Leaves rkey->id 0 if the device refuses. */
void ms_memory_rkey(const struct ms_memory *memory, struct ms_rkey *rkey);

#endif
