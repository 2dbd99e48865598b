/* Pieces of staging. */
#include "config.h"

#include "transport/staging.h"

#include "util/error.h"
#include "util/memory.h"

int ms_staging_open(struct ms_staging *staging, struct ms_pool *pinned, size_t bytes, bool is_whole)
{
    size_t piece = is_whole || bytes <= ms_staging_window() ? bytes : MS_PIECE_BYTES;
    struct ms_block **pieces = NULL;
    struct ms_block *only = NULL;

    if (piece < bytes && !(pieces = ms_calloc(bytes / piece + 1, sizeof(struct ms_block *))))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to track staging");

    int err = ms_block_take_host(pinned, piece, pieces ? pieces : &only);
    if (err)
        free(pieces);
    else
        *staging = (struct ms_staging){pinned, only, pieces, bytes, .taken = piece};
    return err;
}

void ms_staging_slide(struct ms_staging *staging, size_t first, size_t end)
{
    const size_t piece = MS_PIECE_BYTES;

    for (; staging->pieces && staging->dropped + piece <= first; staging->dropped += piece)
        ms_block_release(staging->pieces[staging->dropped / piece]);
    while (staging->taken < staging->bytes && staging->taken + piece <= end) {
        if (ms_block_take_host(staging->pinned, piece, &staging->pieces[staging->taken / piece])) {
            ms_error_forget();
            return;
        }
        staging->taken = MS_MIN(staging->taken + piece, staging->bytes);
    }
}

struct ms_view ms_staging_view(const struct ms_staging *staging, size_t offset, size_t *bytes)
{
    if (!staging->pieces)
        return ms_view_from(ms_view_of_block(staging->only), offset);
    *bytes = MS_MIN(*bytes, MS_PIECE_BYTES - offset % MS_PIECE_BYTES);
    return ms_view_from(ms_view_of_block(staging->pieces[offset / MS_PIECE_BYTES]),
                        offset % MS_PIECE_BYTES);
}

void ms_staging_close(struct ms_staging *staging)
{
    for (size_t at = staging->dropped; staging->pieces && at < staging->taken; at += MS_PIECE_BYTES)
        ms_block_release(staging->pieces[at / MS_PIECE_BYTES]);
    ms_block_release(staging->only);
    free(staging->pieces);
    *staging = (struct ms_staging){0};
}
