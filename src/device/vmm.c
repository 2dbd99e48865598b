/* Walks the pieces of VMM memory. */
#include "config.h"

#include "device/vmm.h"

#include "device/device.h"
#include "util/error.h"
#include "util/memory.h"

/* Never 0. */
static uint64_t extend_id(uint64_t id, const struct ms_vmm_piece *piece)
{
    return MS_MAX(ms_mix(ms_mix(id, (uintptr_t)piece->base), piece->id), 1);
}

bool ms_vmm_find_range(struct ms_device *device, const char *at, size_t bytes, size_t most,
                       struct ms_memory *range)
{
    struct ms_vmm_piece piece;

    *range = (struct ms_memory){.device = device, .is_vmm = true};
    for (const char *end = at + bytes; at < end; at = piece.base + piece.size) {
        if (!most-- || !device->ops->vmm->find(device, at, &piece))
            return false;
        range->id = extend_id(range->id, &piece);
        range->base = range->size ? range->base : piece.base;
        range->size += piece.size;
    }
    return true;
}

struct ms_vmm_pieces ms_vmm_list_pieces(struct ms_device *device, const char *base, size_t size)
{
    struct ms_vmm_pieces pieces = {0};
    struct ms_vmm_piece piece;
    const char *at = base;

    for (; at < base + size; at += piece.size) {
        if (!device->ops->vmm->find(device, at, &piece) || piece.base != at ||
            ms_make_room(&pieces.items, &pieces.room, pieces.count, sizeof piece))
            break;
        pieces.items[pieces.count++] = piece;
        pieces.id = extend_id(pieces.id, &piece);
    }
    if (at == base + size)
        return pieces;
    ms_error_forget();
    free(pieces.items);
    return (struct ms_vmm_pieces){0};
}

const struct ms_vmm_piece *ms_vmm_piece_at(const struct ms_vmm_pieces *pieces, const char *base)
{
    const struct ms_vmm_piece *piece = pieces->items;

    for (size_t n = pieces->count; n > 1; n -= n / 2)
        if (piece[n / 2].base <= base)
            piece += n / 2;
    return pieces->count && piece->base == base ? piece : NULL;
}

ms_vmm_handle *ms_vmm_retain(struct ms_device *device, const struct ms_vmm_pieces *pieces)
{
    ms_vmm_handle *handles = ms_calloc(pieces->count, sizeof *handles);

    for (size_t i = 0; handles && i < pieces->count; i++) {
        if (!device->ops->vmm->retain(device, &pieces->items[i], &handles[i]))
            continue;
        ms_error_forget();
        ms_vmm_release(device, handles, i);
        return NULL;
    }
    return handles;
}

void ms_vmm_release(struct ms_device *device, ms_vmm_handle *handles, size_t count)
{
    for (size_t i = 0; i < count; i++)
        device->ops->vmm->release(device, handles[i]);
    free(handles);
}
