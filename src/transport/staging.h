/* Host memory for a message on its way, in pieces that are taken and given back in order. */
#ifndef MS_TRANSPORT_STAGING_H
#define MS_TRANSPORT_STAGING_H

#include "device/buffer.h"

struct ms_staging {
    struct ms_pool *pinned;
    struct ms_block *only, **pieces; /* the latter is NULL unless there are several */
    size_t bytes;
    size_t dropped, taken; /* it holds the bytes between the two */
};

/* Takes the first piece, which with is_whole is the only one. pinned may be NULL. */
int ms_staging_open(struct ms_staging *staging, struct ms_pool *pinned, size_t bytes,
                    bool is_whole);

/* Gives back the pieces that lie before first, and takes those up to end, as memory allows. */
void ms_staging_slide(struct ms_staging *staging, size_t first, size_t end);

/* From an offset that it holds. Shortens *bytes to the rest of that piece. */
struct ms_view ms_staging_view(const struct ms_staging *staging, size_t offset, size_t *bytes);

/* Takes a zeroed one too. */
void ms_staging_close(struct ms_staging *staging);

#endif
