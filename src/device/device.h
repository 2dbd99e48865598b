/* A device: one CUDA context, or the cpu back end, with what the library keeps on it. */
#ifndef MS_DEVICE_DEVICE_H
#define MS_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "device/backend.h"
#include "device/pool.h"
#include "util/list.h"
#include "util/map.h"

enum {
    MS_BOUNCE_BYTES = 1 << 20,
    MS_MOST_GPUS = 32 /* of a process. Peers do not map the memory of further ones */
};

/* Where the host posts batches to the copy kernel. One gate or copy owns it at a time. */
struct ms_slot {
    struct ms_link link;
    struct ms_mailbox *mailbox;
    struct ms_counters *counters; /* in device memory */
    struct ms_block *relay;       /* likewise, once a grid has needed one */
    uint32_t salt;
    uint32_t posted; /* batches so far */
    struct ms_slot *older;
};

/* Device memory that is zero when the kernels are loaded. */
struct ms_zeroed {
    struct ms_counters counters[MS_SLOTS];
    struct ms_route_state route;
    uint32_t ticket_counter, unused[3];
};

/* Where a GPU is among the others of its machine. */
struct ms_gpu_topology {
    uint32_t id; /* the same in all processes */
    int socket;  /* some positive number for each, or 0 if it is not known */
    int pcie_peer_count;
    uint32_t pcie_peers[MS_MOST_GPUS]; /* those that the process sees, and that no NVLink reaches */
};

/* Objects of the back end's that are idle. */
struct ms_spares {
    void **items;
    size_t count, room;
};

struct ms_device {
    /* Filled by the back end. */
    const struct ms_backend *ops;
    void *context;
    char uuid[MS_UUID_BYTES];
    char address[16]; /* on the PCI bus */
    struct ms_gpu_topology topology;
    unsigned blocks;           /* of the copy kernel, to fill the device */
    bool side_by_side;         /* kernels of several processes run at once */
    bool may_spin;             /* no watchdog ends a long kernel */
    bool orders_remote_writes; /* its kernels see what a network card has written, with no flush */
    bool can_flush; /* a stream's wait can flush what others have written, and does once is_far */

    struct ms_pool pinned; /* host memory that the device reaches */
    struct ms_pool arena;  /* device memory that peers can map */
    struct ms_pool rings;  /* likewise, for the messages that have no room there */
    struct ms_pool bounce; /* a fixed reserve, through which pageable memory travels */

    /* Doorbells that graphs ring: see ms_launch. The engine owns tickets_read. */
    _Atomic uint64_t *tickets;
    uint32_t tickets_read;

    struct ms_zeroed *zeroed; /* comes with the kernels */

    /* See trial.h. The map has each other device: itself if it is reached, and else this one. */
    struct ms_block *beacon;
    uint64_t nonce;
    struct ms_map tried;
    atomic_bool is_far; /* another GPU, or a host that is not x86, reads what its kernels write */

    atomic_bool has_had_gates; /* so a stream of the program's may be waiting */

    /* See resident.h. */
    _Atomic(struct ms_slot *) resident;
    atomic_uint stays_to_skip, stays_last_skipped;

    /* Without them, the driver makes the copies, nothing is mapped and the host reduces. */
    atomic_bool has_kernels;
    atomic_bool has_failed_to_load;
    uint64_t next_load;

    struct ms_lock lock;          /* for the rest */
    struct ms_list free_slots[2]; /* without a relay, and with one */
    struct ms_slot *slots;
    unsigned slot_count;
    struct ms_spares queues, events;

    struct ms_device *next;
};

/* Every device opened so far, newest first. Entries stay until ms_device_close_all(). */
extern _Atomic(struct ms_device *) ms_devices;

/* Counts the devices that have been opened, and those that have got their kernels. */
extern atomic_uint ms_device_changes;

/* No device counts as idle during a capture. So a back end calls the first before one begins, and
 * that calls what the engine has put in the second. */
void ms_device_prepare_capture(void);
extern void (*_Atomic ms_device_before_capture)(void);

/* Completes a device whose back end has filled its part, and lists it. */
void ms_device_open(struct ms_device *device);
void ms_device_close_all(void);

/* Gives the device its kernels, if it can. Without may_wait, not while others are running. */
void ms_device_load(struct ms_device *device, bool may_wait);

/* Memory for what the kernels read: the device's, or on a full one the host's. */
int ms_device_get_block(struct ms_device *device, size_t bytes, struct ms_block **block);

/* The newest device of a back end, or NULL. */
struct ms_device *ms_device_newest(int backend);

/* For a grid of so many blocks. */
int ms_device_get_slot(struct ms_device *device, unsigned blocks, struct ms_slot **slot);
void ms_device_put_slot(struct ms_device *device, struct ms_slot *slot);

/* For a kernel that serves the slot, with work of about this many bytes. */
struct ms_slot_view ms_slot_view(const struct ms_slot *slot, size_t bytes);

/* A private queue, for one thread's use until it is put back. */
int ms_device_get_queue(struct ms_device *device, void **queue);
void ms_device_put_queue(struct ms_device *device, void *queue);

int ms_device_get_event(struct ms_device *device, void **event);
void ms_device_put_event(struct ms_device *device, void *event);

#endif
