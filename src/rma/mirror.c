/* Reconciles a window's device memory with its public copy. */
#include "config.h"

#include "rma/mirror.h"

#include "device/copier.h"
#include "util/fallback.h"
#include "util/memory.h"
#include "util/summary.h"

enum {
    PIECE = 4 << 20, /* read from the device at a time */
    GRAIN = 256      /* written to it at least */
};

static int match(struct ms_mirror *mirror)
{
    struct ms_view agreed = ms_view_of_host(mirror->agreed);

    if (!mirror->owns_public) {
        memcpy(mirror->agreed, mirror->public, mirror->bytes);
        return ms_copy_now(mirror->private, agreed, mirror->bytes);
    }
    int err = ms_copy_now(agreed, mirror->private, mirror->bytes);
    memcpy(mirror->public, mirror->agreed, mirror->bytes);
    return err;
}

int ms_mirror_create(const struct ms_buffer *memory, char *public, struct ms_mirror **out)
{
    struct ms_mirror *mirror = ms_malloc(sizeof *mirror);

    if (!mirror)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a window");
    *mirror = (struct ms_mirror){.private = memory->view,
                                 .bytes = memory->bytes,
                                 .public = public ? public : ms_malloc(memory->bytes),
                                 .owns_public = !public,
                                 .agreed = ms_malloc(memory->bytes)};
    int err = mirror->public && mirror->agreed
                  ? match(mirror)
                  : ms_fail(MPI_ERR_NO_MEM, "no host memory to mirror a window of %zu bytes",
                            mirror->bytes);
    if (err) {
        ms_mirror_destroy(mirror);
        return err;
    }
    *out = mirror;
    return MPI_SUCCESS;
}

void ms_mirror_destroy(struct ms_mirror *mirror)
{
    if (!mirror)
        return;
    if (mirror->owns_public)
        free(mirror->public);
    free(mirror->agreed);
    free(mirror);
}

/* Peers may be writing other bytes of public meanwhile, so only those that the device has changed
 * are stored there. True if the device lacks something. */
static bool merge(const char *private, char *public, char *agreed, size_t bytes)
{
    if (memcmp(private, agreed, bytes) != 0)
        for (size_t i = 0; i < bytes; i++)
            if (private[i] != agreed[i])
                ((volatile char *)public)[i] = private[i];
    memcpy(agreed, public, bytes);
    return memcmp(agreed, private, bytes) != 0;
}

static int write_back(const struct ms_mirror *mirror, const char *name, size_t from, size_t to,
                      struct ms_copier *copier)
{
    ms_summary_add(name, MS_BYTES_STAGED, to - from);
    return ms_copier_add(copier, &(struct ms_copy){.to = ms_view_from(mirror->private, from),
                                                   .from = ms_view_of_host(mirror->agreed + from),
                                                   .bytes = to - from});
}

static int reconcile_piece(struct ms_mirror *mirror, const char *name, size_t first, size_t end,
                           const struct ms_block *block)
{
    struct ms_copier copier = {0};
    size_t stale = first; /* the device lacks what lies from here to the grain at hand */

    int err =
        ms_copy_now(ms_view_of_block(block), ms_view_from(mirror->private, first), end - first);
    for (size_t at = first; at < end && !err; at += GRAIN) {
        size_t bytes = MS_MIN(GRAIN, end - at);
        if (merge(block->at + (at - first), mirror->public + at, mirror->agreed + at, bytes))
            continue;
        err = write_back(mirror, name, stale, at, &copier);
        stale = at + bytes;
    }
    return ms_copier_flush(&copier, err ? err : write_back(mirror, name, stale, end, &copier));
}

int ms_mirror_reconcile(struct ms_mirror *mirror, const char *name, bool publishes)
{
    struct ms_block *block = NULL;

    if (!mirror || (!publishes && !memcmp(mirror->public, mirror->agreed, mirror->bytes)))
        return MPI_SUCCESS;
    ms_summary_add(name, MS_BYTES_STAGED, mirror->bytes);
    ms_fallback_note(MS_FALLBACK_MIRROR, mirror->bytes,
                     "%s reads all its %zu bytes from the device; create it with the info "
                     "mpistream_direct=true on every rank, or use mpistream-run --direct",
                     name, mirror->bytes);

    int err = ms_pool_get(&mirror->private.device->pinned, MS_MIN(mirror->bytes, PIECE), &block);
    for (size_t first = 0; first < mirror->bytes && !err; first += PIECE)
        err = reconcile_piece(mirror, name, first, MS_MIN(first + PIECE, mirror->bytes), block);
    ms_block_release(block);
    return err;
}
