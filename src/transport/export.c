/* The table of exports, and the accounts of their limit. */
#include "config.h"

#include "transport/export.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "transport/endpoint.h"
#include "transport/vmm_share.h"
#include "transport/vmm_usage.h"
#include "util/error.h"
#include "util/log.h"
#include "util/map.h"
#include "util/settings.h"

enum {
    MISSES = 256,
    LEAST_BYTES_IN_PIECE = 64 << 10, /* on average, or looking at each costs more than a copy */
    RECLAIM_EVERY_NS = 1000000,
    LONGEST_IDLE_NS = 1000000000, /* while others wait for room */
    LONGEST_LAG_NS = 200000000,   /* of the neighbours, after a declared life */
    FIRST_RETRY_NS = 10000000,
    LAST_RETRY_NS = 1000000000
};

struct ms_exported {
    struct ms_rkey rkey;         /* with no id if the entry is free */
    size_t charge;               /* what counts toward the limit; 0 if it is beyond that */
    struct ms_vmm_pieces pieces; /* of VMM memory, with no id once they are lost. Its charge is less
                                    those that others have too */
    ms_vmm_handle *handles;      /* of those, or NULL. They count as one of its mappings */
    unsigned holders;
    bool was_used; /* since the last look at idle_since */
    uint64_t idle_since;
    uint64_t retry_at, retry_ns; /* after a neighbour's failure */
};

atomic_bool ms_export_may_have_ended;

/* The lock guards all of these. Nothing that may take long is done with it. */
static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_exported table[MS_EXPORTS];
static struct ms_map by_key;
static size_t ever_used, charged;
static uint64_t reclaimed_at;

/* Allocations that were refused lately, since each question costs a search of the table. */
static struct miss {
    uint64_t id, until;
} misses[MISSES];

static uint64_t key_of(uint64_t id, uintptr_t device)
{
    return ms_mix(id, device);
}

static struct ms_exported *find(const struct ms_memory *memory)
{
    return ms_map_get(&by_key, key_of(memory->id, (uintptr_t)memory->device));
}

static struct ms_export_control *control_of(const struct ms_exported *entry)
{
    return &ms_self->inbox->exports[entry - table];
}

static bool is_mapped_over_limit(const struct ms_exported *entry)
{
    return entry->rkey.id && !entry->charge && control_of(entry)->mappings;
}

static void charge(struct ms_exported *entry, size_t bytes)
{
    entry->charge = bytes;
    charged += bytes && entry->rkey.is_vmm ? ms_vmm_charge(&entry->pieces) : bytes;
}

static void refund(const struct ms_exported *entry)
{
    charged -= entry->charge && entry->rkey.is_vmm ? ms_vmm_refund(&entry->pieces) : entry->charge;
}

/* ---- Giving room back ---- */

static void revoke_export(const struct ms_exported *entry)
{
    struct ms_export_control *control = control_of(entry);

    if (atomic_exchange(&control->is_revoked, true) || !control->mappings)
        return;
    for (struct ms_endpoint *endpoint = ms_endpoints; endpoint; endpoint = endpoint->next)
        endpoint->inbox->has_stale_mappings = true;
}

static bool is_on_page(const struct ms_exported *entry, uintptr_t at)
{
    return entry->rkey.id && !entry->rkey.is_vmm &&
           entry->rkey.base / MS_DEVICE_PAGE == at / MS_DEVICE_PAGE;
}

/* A mapping holds whole pages, which small allocations share. One of them pays for the page. */
static struct ms_exported *find_on_page(uintptr_t at, bool pays)
{
    for (struct ms_exported *entry = table; entry < table + ever_used; entry++)
        if (is_on_page(entry, at) && entry->charge && (entry->charge >= MS_DEVICE_PAGE) == pays &&
            !(pays && control_of(entry)->is_revoked))
            return entry;
    return NULL;
}

static void drop_if_unmapped(struct ms_exported *entry)
{
    struct ms_export_control *control = control_of(entry);

    if (!entry->rkey.id || entry->holders || !control->is_revoked || control->mappings)
        return;
    control->id = 0;
    if (control->mappings)
        return;
    ms_map_remove(&by_key, key_of(entry->rkey.id, entry->rkey.device));
    refund(entry);
    entry->rkey.id = 0;
    free(entry->pieces.items);
    entry->pieces = (struct ms_vmm_pieces){0};

    struct ms_exported *heir =
        entry->charge >= MS_DEVICE_PAGE ? find_on_page(entry->rkey.base, false) : NULL;
    if (heir) {
        charged += MS_DEVICE_PAGE - heir->charge;
        heir->charge = MS_DEVICE_PAGE;
    }
}

static struct ms_device *device_of(const struct ms_rkey *rkey)
{
    return (struct ms_device *)(uintptr_t)rkey->device;
}

/* Of what is now at the addresses, or 0. */
static uint64_t current_id(const struct ms_rkey *rkey)
{
    const char *base = (const char *)(uintptr_t)rkey->base;
    struct ms_memory now = {0};

    if (rkey->is_vmm)
        return ms_vmm_find_range(device_of(rkey), base, rkey->size, SIZE_MAX, &now) ? now.id : 0;
    if (ms_memory_query(base, &now))
        ms_error_forget();
    return now.id;
}

static bool is_idle(struct ms_exported *entry, uint64_t now)
{
    if (entry->was_used)
        entry->idle_since = now;
    entry->was_used = false;
    return !entry->holders && now - entry->idle_since > LONGEST_IDLE_NS;
}

/* Called with the lock, which it drops for each question to a device. */
static void reclaim(void)
{
    uint64_t now = ms_now_ns();

    if (now - reclaimed_at < RECLAIM_EVERY_NS)
        return;
    reclaimed_at = now;
    for (struct ms_exported *entry = table; entry < table + ever_used; entry++) {
        struct ms_rkey rkey = entry->rkey;
        if (!rkey.id)
            continue;

        ms_unlock(&lock);
        bool is_gone = current_id(&rkey) != rkey.id;
        ms_lock(&lock);
        if (entry->rkey.id == rkey.id && (is_idle(entry, now) || is_gone))
            revoke_export(entry);
        drop_if_unmapped(entry);
    }
}

/* Whether neighbours keep memory beyond the limit that has been freed. Drops the lock likewise. */
static bool do_neighbours_lag(void)
{
    bool lag = false;

    for (const struct ms_exported *entry = table; entry < table + ever_used && !lag; entry++) {
        struct ms_rkey rkey = entry->rkey;
        if (!is_mapped_over_limit(entry) || entry->holders ||
            ms_now_ns() - entry->idle_since < LONGEST_LAG_NS)
            continue;

        ms_unlock(&lock);
        lag = current_id(&rkey) != rkey.id;
        ms_lock(&lock);
    }
    return lag;
}

/* ---- The pieces of VMM memory ---- */

/* Held while a handle is exported, and while any are released. It comes before the lock. */
static pthread_mutex_t handles_in_use = PTHREAD_MUTEX_INITIALIZER;

/* Runs on the fd server's thread, wherever the program is. */
static int open_piece(const struct ms_piece_name *name, uint64_t *bytes)
{
    const struct ms_exported *entry = &table[(name->number - 1) % MS_EXPORTS];
    ms_vmm_handle handle = 0;
    int fd = -1;

    *bytes = 0;
    pthread_mutex_lock(&handles_in_use);
    ms_lock(&lock);
    struct ms_device *device = device_of(&entry->rkey);
    const struct ms_vmm_piece *piece = ms_vmm_piece_at(&entry->pieces, (char *)name->base);
    if (piece && entry->handles && entry->rkey.id == name->id) {
        handle = entry->handles[piece - entry->pieces.items];
        *bytes = piece->size;
    }
    ms_unlock(&lock);

    int err = *bytes ? device->ops->vmm->share(device, handle, &fd) : MPI_SUCCESS;
    pthread_mutex_unlock(&handles_in_use);
    ms_error_forget();
    return err ? -1 : fd;
}

/* In the program's call. */
static bool retain_pieces(struct ms_exported *entry)
{
    if (!entry->handles &&
        (entry->handles = ms_vmm_retain(device_of(&entry->rkey), &entry->pieces)))
        control_of(entry)->mappings++;
    return entry->handles;
}

/* Called with the lock, which it drops meanwhile. */
static void release_pieces(struct ms_exported *entry)
{
    ms_vmm_handle *handles = entry->handles;

    entry->handles = NULL;
    ms_unlock(&lock);
    ms_vmm_release(device_of(&entry->rkey), handles, entry->pieces.count);
    ms_lock(&lock);
    control_of(entry)->mappings--;
    drop_if_unmapped(entry);
}

void ms_export_release_revoked(void)
{
    pthread_mutex_lock(&handles_in_use);
    ms_lock(&lock);
    for (struct ms_exported *entry = table; entry < table + ever_used; entry++)
        if (entry->handles && (control_of(entry)->is_revoked || !entry->pieces.id))
            release_pieces(entry);
    ms_unlock(&lock);
    pthread_mutex_unlock(&handles_in_use);
}

/* A graph keeps its rkey, so that has to stay, but nobody may map it again. Neighbours may keep the
 * old pieces for a while, as they may whatever is declared, so those no longer count. */
static void lose_pieces(struct ms_exported *entry)
{
    refund(entry);
    entry->charge = 0;
    entry->pieces.id = 0;
    control_of(entry)->version++;
}

/* Called with the lock, which it drops meanwhile. */
static void check_pieces(struct ms_exported *entry)
{
    struct ms_rkey rkey = entry->rkey;

    ms_unlock(&lock);
    bool has_changed = current_id(&rkey) != rkey.id;
    ms_lock(&lock);
    if (has_changed && entry->rkey.id == rkey.id && !entry->holders)
        revoke_export(entry);
    else if (has_changed && entry->rkey.id == rkey.id && entry->pieces.id)
        lose_pieces(entry);
    drop_if_unmapped(entry);
}

void ms_export_check_pieces(void)
{
    ms_lock(&lock);
    for (struct ms_exported *entry = table; entry < table + ever_used; entry++)
        if (entry->rkey.id && entry->rkey.is_vmm)
            check_pieces(entry);
    ms_unlock(&lock);
}

/* ---- Taking room ---- */

static size_t charge_for(const struct ms_memory *memory)
{
    if (memory->size < MS_DEVICE_PAGE && find_on_page((uintptr_t)memory->base, true))
        return memory->size;
    return roundup(memory->size, MS_DEVICE_PAGE);
}

/* Gives the charge, or 0. */
static size_t find_room(const struct ms_memory *memory, const struct ms_vmm_pieces *pieces)
{
    size_t bytes = charge_for(memory);
    size_t more = memory->is_vmm ? ms_vmm_estimate_charge(pieces) : bytes;

    return charged + more <= ms_settings.map_limit.value ? bytes : 0;
}

static struct ms_exported *find_free_entry(void)
{
    for (struct ms_exported *entry = table; entry < table + MS_EXPORTS; entry++)
        if (!entry->rkey.id)
            return entry;
    return NULL;
}

/* An allocation at the addresses of an older one shows that the older one has been freed. Ranges
 * of VMM memory may just overlap. */
static void revoke_replaced(const struct ms_memory *memory)
{
    uintptr_t base = (uintptr_t)memory->base;

    for (struct ms_exported *entry = table; entry < table + ever_used; entry++) {
        const struct ms_rkey *old = &entry->rkey;
        bool overlaps = old->base < base + memory->size && base < old->base + old->size;
        if (old->id && old->id != memory->id && overlaps && !(old->is_vmm && memory->is_vmm))
            revoke_export(entry);
        drop_if_unmapped(entry);
    }
}

static bool may_add(const struct ms_memory *memory, const struct ms_vmm_pieces *pieces,
                    bool is_declared)
{
    return by_key.count < MS_EXPORTS && (is_declared || find_room(memory, pieces));
}

/* Takes the pieces over. */
static void add(const struct ms_memory *memory, const struct ms_rkey *rkey,
                struct ms_vmm_pieces *pieces)
{
    struct ms_exported *entry = find_free_entry();

    if (ms_map_put(&by_key, key_of(rkey->id, rkey->device), entry)) {
        ms_error_forget();
        return;
    }
    *entry = (struct ms_exported){.rkey = *rkey, .pieces = *pieces};
    *pieces = (struct ms_vmm_pieces){0};
    entry->rkey.control = (uint16_t)(entry - table + 1);
    charge(entry, find_room(memory, &entry->pieces));
    ever_used = MS_MAX(ever_used, (size_t)entry->rkey.control);
    control_of(entry)->has_failed = false;
    control_of(entry)->is_revoked = false;
    control_of(entry)->id = rkey->id;
}

static void explain_limit(const struct ms_memory *memory)
{
    static atomic_bool has_explained;

    if (!has_explained && !atomic_exchange(&has_explained, true))
        ms_info("messages take one more copy: an allocation of %zu bytes is beyond "
                "MPISTREAM_MAP_LIMIT, as others may be later",
                memory->size);
}

/* Called with the lock, which it drops meanwhile. */
static void try_to_add(const struct ms_memory *memory, struct ms_vmm_pieces *pieces,
                       bool is_declared)
{
    struct ms_rkey rkey = {0};

    revoke_replaced(memory);
    if (!may_add(memory, pieces, false) && memory->size <= ms_settings.map_limit.value)
        reclaim();

    bool may = may_add(memory, pieces, is_declared && !do_neighbours_lag());
    ms_unlock(&lock);
    if (!may)
        explain_limit(memory);
    else if (memory->is_vmm)
        ms_vmm_rkey(memory, pieces, open_piece, &rkey);
    else
        ms_memory_rkey(memory, &rkey);
    ms_lock(&lock);
    if (rkey.id && !find(memory) && may_add(memory, pieces, is_declared))
        add(memory, &rkey, pieces);
}

/* Likewise. */
static struct ms_exported *create(const struct ms_memory *memory, bool is_declared)
{
    struct miss *miss = &misses[memory->id % MISSES];
    struct ms_vmm_pieces pieces = {0};

    if (!is_declared && miss->id == memory->id && ms_now_ns() < miss->until)
        return NULL;
    *miss = (struct miss){memory->id, ms_now_ns() + FIRST_RETRY_NS};
    if (memory->is_vmm) {
        ms_unlock(&lock);
        pieces = ms_vmm_list_pieces(memory->device, memory->base, memory->size);
        ms_lock(&lock);
    }
    if (!memory->is_vmm || pieces.id == memory->id)
        try_to_add(memory, &pieces, is_declared);
    free(pieces.items);
    return find(memory);
}

/* ---- Using an export ---- */

static bool is_withheld(struct ms_exported *entry)
{
    struct ms_export_control *control = control_of(entry);

    if (control->has_failed) {
        control->has_failed = false;
        entry->retry_ns = MS_MIN(MS_MAX(2 * entry->retry_ns, FIRST_RETRY_NS), LAST_RETRY_NS);
        entry->retry_at = ms_now_ns() + entry->retry_ns;
    }
    if (entry->retry_at && ms_now_ns() > entry->retry_at)
        entry->retry_at = 0;
    return entry->retry_at;
}

/* For one that has outlived its declared life. Without room it goes, so that it comes back as a new
 * one, for which room is made. */
static bool admit(struct ms_exported *entry, const struct ms_memory *memory)
{
    charge(entry, find_room(memory, &entry->pieces));
    if (!entry->charge)
        drop_if_unmapped(entry);
    return entry->charge;
}

static bool use(struct ms_exported *entry, const struct ms_memory *memory)
{
    struct ms_export_control *control = control_of(entry);

    if (memory->is_vmm && !entry->pieces.id)
        return false;
    if (!entry->charge && !entry->holders && !admit(entry, memory))
        return false;
    if (memory->is_vmm && !retain_pieces(entry))
        return false;
    if (control->is_revoked) {
        control->is_revoked = false;
        control->id = entry->rkey.id;
    }
    entry->was_used = true;
    return true;
}

/* Nothing is withheld when its life is declared, since a graph or a window asks only then. */
static struct ms_exported *export_allocation(const struct ms_buffer *buffer,
                                             const struct ms_memory *memory,
                                             struct ms_exported *const *held, struct ms_rkey *rkey)
{
    bool is_declared = held;
    bool begins_life = held && !*held;

    ms_lock(&lock);
    struct ms_exported *entry = find(memory);
    if (!entry)
        entry = create(memory, is_declared);
    if (entry) {
        entry->holders += is_declared;
        *rkey = entry->rkey;
        rkey->offset =
            (uintptr_t)(buffer->view.layout ? buffer->low : buffer->view.at) - rkey->base;
        if (!use(entry, memory) || (!begins_life && is_withheld(entry)))
            rkey->id = 0;
    }
    ms_unlock(&lock);
    return entry;
}

/* Any piece may have been replaced since the last use, so each use looks at all that it touches. */
static struct ms_exported *export_pieces(const struct ms_buffer *buffer,
                                         struct ms_exported *const *held, struct ms_rkey *rkey)
{
    size_t most = 2 + buffer->bytes / LEAST_BYTES_IN_PIECE;
    struct ms_memory range;

    return ms_vmm_find_range(buffer->memory.device, buffer->low, buffer->span, most, &range)
               ? export_allocation(buffer, &range, held, rkey)
               : NULL;
}

void ms_export_buffer(const struct ms_buffer *buffer, bool with_gaps, struct ms_exported **held,
                      struct ms_rkey *rkey)
{
    const struct ms_memory *memory = &buffer->memory;
    bool is_exportable = ms_buffer_is_exportable(buffer, with_gaps);
    struct ms_exported *entry = NULL;

    rkey->id = 0;
    rkey->is_exportable = is_exportable && !memory->is_vmm;
    if (is_exportable && ms_self)
        entry = memory->is_vmm ? export_pieces(buffer, held, rkey)
                               : export_allocation(buffer, memory, held, rkey);
    if (held) {
        ms_export_release(*held);
        *held = entry;
    }
}

void ms_export_release(struct ms_exported *held)
{
    if (!held)
        return;
    ms_lock(&lock);
    if (held->rkey.id && !--held->holders && !held->charge) {
        held->idle_since = ms_now_ns();
        revoke_export(held);
        ms_export_may_have_ended = true;
    }
    ms_unlock(&lock);
}

struct ms_exports_over_limit ms_exports_over_limit(void)
{
    struct ms_exports_over_limit over = {0};

    ms_lock(&lock);
    for (const struct ms_exported *entry = table; entry < table + ever_used; entry++) {
        if (!is_mapped_over_limit(entry))
            continue;
        over.is_mapped = true;
        over.ended_at = MS_MAX(over.ended_at, entry->holders ? 0 : entry->idle_since);
    }
    ms_unlock(&lock);
    return over;
}

void ms_export_forget_all(void)
{
    pthread_mutex_lock(&handles_in_use); /* against the fd server, which stays */
    ms_lock(&lock);
    for (struct ms_exported *entry = table; entry < table + ever_used; entry++) {
        if (entry->handles)
            ms_vmm_release(device_of(&entry->rkey), entry->handles, entry->pieces.count);
        free(entry->pieces.items);
    }
    memset(table, 0, ever_used * sizeof *table);
    ms_map_clear(&by_key, NULL);
    ms_vmm_forget_charges();
    ever_used = charged = 0;
    ms_unlock(&lock);
    pthread_mutex_unlock(&handles_in_use);
}
