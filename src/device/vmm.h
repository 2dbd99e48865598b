/* VMM memory: pieces from cuMemCreate, which the program maps side by side at addresses that it has
 * reserved, and may replace one by one. A peer gets each piece as a file descriptor. */
#ifndef MS_DEVICE_VMM_H
#define MS_DEVICE_VMM_H

#include "device/memory.h"

struct ms_vmm_piece {
    uint64_t id; /* other memory at these addresses has another */
    char *base;
    size_t size;
};

/* Keeps a piece allocated, whether or not it is mapped. */
typedef uint64_t ms_vmm_handle;

/* Adjacent pieces, in order. A zeroed list is empty. */
struct ms_vmm_pieces {
    uint64_t id; /* of the range that they make */
    struct ms_vmm_piece *items;
    size_t count, room;
};

/* A back end's part. None of these waits for a stream, or for a thread that does. */
struct ms_vmm_ops {
    /* False unless the address is in a piece that is on this GPU and was made for export. */
    bool (*find)(struct ms_device *device, const void *at, struct ms_vmm_piece *piece);
    /* Only in a call of the program's on that memory: CUDA crashes if the piece is unmapped
     * meanwhile. The handle may then be used and released on any thread. */
    int (*retain)(struct ms_device *device, const struct ms_vmm_piece *piece,
                  ms_vmm_handle *handle);
    void (*release)(struct ms_device *device, ms_vmm_handle handle);
    /* The descriptor keeps the piece allocated too. */
    int (*share)(struct ms_device *device, ms_vmm_handle handle, int *fd);

    int (*reserve)(struct ms_device *device, size_t bytes, void **base);
    /* Maps a whole piece at reserved addresses, for this device. Leaves the descriptor open. */
    int (*map)(struct ms_device *device, int fd, void *at, size_t bytes);
    /* Unmaps the first bytes of a reservation, and frees that. */
    void (*unmap)(struct ms_device *device, void *base, size_t mapped, size_t reserved);
};

/* Describes the pieces that some bytes touch as one allocation, whose id covers each of them. False
 * if they are more than most, or some of the bytes are in none. */
bool ms_vmm_find_range(struct ms_device *device, const char *at, size_t bytes, size_t most,
                       struct ms_memory *range);

/* The pieces that now fill a range exactly, or none. The caller frees the items. */
struct ms_vmm_pieces ms_vmm_list_pieces(struct ms_device *device, const char *base, size_t size);

/* The piece that begins at an address, or NULL. */
const struct ms_vmm_piece *ms_vmm_piece_at(const struct ms_vmm_pieces *pieces, const char *base);

/* A handle for each piece, or NULL. The second releases so many, and frees the array. */
ms_vmm_handle *ms_vmm_retain(struct ms_device *device, const struct ms_vmm_pieces *pieces);
void ms_vmm_release(struct ms_device *device, ms_vmm_handle *handles, size_t count);

#endif
