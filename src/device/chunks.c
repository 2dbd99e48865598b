/* The chunk is pinned, if the view has a device. */
#include "config.h"

#include "device/chunks.h"

#include "device/copier.h"

static int copy(struct ms_view view, size_t bytes, bool is_inbound, ms_chunk_fn *move, void *arg)
{
    struct ms_block *block = NULL;
    size_t most = MS_MIN(bytes, MS_BOUNCE_BYTES);

    int err = bytes ? ms_pool_get_host(view.device, most, &block) : MPI_SUCCESS;
    for (size_t done = 0; done < bytes && !err; done += most) {
        struct ms_view chunk = ms_view_of_block(block);
        struct ms_view part = ms_view_from(view, done);
        size_t size = MS_MIN(bytes - done, most);

        if (is_inbound) {
            err = move(arg, chunk.at, done, size);
            err = err ? err : ms_copy_now(part, chunk, size);
        } else {
            err = ms_copy_now(chunk, part, size);
            err = err ? err : move(arg, chunk.at, done, size);
        }
    }
    ms_block_release(block);
    return err;
}

int ms_chunks_out(struct ms_view from, size_t bytes, ms_chunk_fn *empty, void *arg)
{
    return copy(from, bytes, false, empty, arg);
}

int ms_chunks_in(struct ms_view to, size_t bytes, ms_chunk_fn *fill, void *arg)
{
    return copy(to, bytes, true, fill, arg);
}
