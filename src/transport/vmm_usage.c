/* Counts the exports that have each piece. */
#include "config.h"

#include "transport/vmm_usage.h"

#include "util/error.h"
#include "util/map.h"

static struct ms_map counts; /* by the piece's id */

static uintptr_t count_of(const struct ms_vmm_piece *piece)
{
    return (uintptr_t)ms_map_get(&counts, piece->id);
}

/* Without memory for its count, a piece is charged, and refunded, once more. */
static void set_count(const struct ms_vmm_piece *piece, uintptr_t count)
{
    if (!count)
        ms_map_remove(&counts, piece->id);
    else if (ms_map_put(&counts, piece->id, (void *)count))
        ms_error_forget();
}

size_t ms_vmm_estimate_charge(const struct ms_vmm_pieces *pieces)
{
    size_t bytes = 0;

    for (size_t i = 0; i < pieces->count; i++)
        bytes += count_of(&pieces->items[i]) ? 0 : pieces->items[i].size;
    return bytes;
}

size_t ms_vmm_charge(const struct ms_vmm_pieces *pieces)
{
    size_t bytes = 0;

    for (size_t i = 0; i < pieces->count; i++) {
        uintptr_t count = count_of(&pieces->items[i]);
        bytes += count ? 0 : pieces->items[i].size;
        set_count(&pieces->items[i], count + 1);
    }
    return bytes;
}

size_t ms_vmm_refund(const struct ms_vmm_pieces *pieces)
{
    size_t bytes = 0;

    for (size_t i = 0; i < pieces->count; i++) {
        uintptr_t count = count_of(&pieces->items[i]);
        bytes += count > 1 ? 0 : pieces->items[i].size;
        set_count(&pieces->items[i], count ? count - 1 : 0);
    }
    return bytes;
}

void ms_vmm_forget_charges(void)
{
    ms_map_clear(&counts, NULL);
}
