/* The cache of mappings.
 *
 * A mapping keeps the owner's memory allocated even after the owner has freed it, yet closing one
 * can be stuck while a stream waits. So mappings are closed only when nothing is enqueued, and
 * while too many are open, peers are asked to send through their own staging instead. */
#include "config.h"

#include "transport/ipc.h"

#include "transport/reach.h"
#include "util/error.h"
#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"

enum {
    MOST_MAPPINGS = 1024,
    MOST_STALE_BYTES = 128 << 20
};

static const uint64_t longest_idle_ns = 5000000000;

struct ms_mapping {
    struct ms_link link;
    struct ms_endpoint *owner;
    struct ms_device *device;
    uint64_t key, base, size; /* base is the owner's address */
    char *at;
    atomic_int users;
    bool stale;
    bool touched; /* since the last look at idle_since */
    uint64_t idle_since;
};

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map by_key;
static struct ms_list mappings;
static size_t stale_bytes;

static void tell_peers(void)
{
    if (ms_self)
        ms_self->inbox->map_cache_full =
            by_key.count > MOST_MAPPINGS || stale_bytes > MOST_STALE_BYTES;
}

/* An allocation at the addresses of an older one shows that the older one has been freed. */
static void mark_stale(const struct ms_mapping *fresh)
{
    MS_EACH(link, &mappings) {
        struct ms_mapping *old = MS_CONTAINER(link, struct ms_mapping, link);
        if (!old->stale && old->owner == fresh->owner && old->device == fresh->device &&
            old->base < fresh->base + fresh->size && fresh->base < old->base + old->size) {
            old->stale = true;
            stale_bytes += MS_MAX(old->size, 2 << 20);
        }
    }
}

static int add(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
               uint64_t key, struct ms_mapping **out)
{
    struct ms_mapping *mapping = ms_malloc(sizeof *mapping);
    void *at = NULL;

    if (!mapping)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a mapping");
    int err = ms_map_put(&by_key, key, mapping);
    if (!err)
        err = device->ops->map(device, &rkey->export, &at);
    if (err) {
        ms_map_remove(&by_key, key);
        free(mapping);
        return err;
    }

    *mapping = (struct ms_mapping){.owner = owner,
                                   .device = device,
                                   .key = key,
                                   .base = rkey->base,
                                   .size = rkey->size,
                                   .at = at};
    mark_stale(mapping);
    ms_list_append(&mappings, &mapping->link);
    tell_peers();
    *out = mapping;
    return MPI_SUCCESS;
}

static bool has_mappings_of(const struct ms_endpoint *owner)
{
    MS_EACH(link, &mappings)
        if (MS_CONTAINER(link, struct ms_mapping, link)->owner == owner)
            return true;
    return false;
}

bool ms_ipc_map(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
                struct ms_view *view, struct ms_mapping **out)
{
    uint64_t key = ms_mix(ms_mix(owner->id, rkey->id), (uintptr_t)device);

    ms_lock(&lock);
    struct ms_mapping *mapping = ms_map_get(&by_key, key);
    int err = mapping ? MPI_SUCCESS : add(owner, rkey, device, key, &mapping);
    if (err) {
        const char *cause = ms_error_forget();
        ms_info("staging through the host: %s", cause);
        if (err != MPI_ERR_PENDING && !has_mappings_of(owner))
            owner->unmappable = true;
    }
    if (mapping) {
        mapping->users++;
        mapping->touched = true;
        *view = (struct ms_view){.at = mapping->at + rkey->offset, .device = device};
    }
    ms_unlock(&lock);
    return (*out = mapping);
}

bool ms_ipc_open(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
                 struct ms_view *view, struct ms_mapping **out)
{
    *out = NULL;
    if (!owner->inbox || !rkey->id)
        return false;
    if (!device)
        device = owner == ms_self ? (struct ms_device *)(uintptr_t)rkey->device
                                  : ms_device_newest((int)rkey->backend);
    if (!device || device->ops->index != (int)rkey->backend)
        return false;
    if (owner == ms_self) {
        *view = (struct ms_view){.at = (char *)(uintptr_t)(rkey->base + rkey->offset),
                                 .device = device};
        return rkey->device == (uintptr_t)device;
    }
    return device->has_kernels && ms_reach_extends_to(owner, rkey, device) &&
           ms_ipc_map(owner, rkey, device, view, out);
}

void ms_ipc_release(struct ms_mapping *mapping)
{
    if (mapping)
        mapping->users--;
}

static bool is_stale(struct ms_mapping *mapping, const struct ms_device *device, uint64_t now)
{
    if (mapping->device != device)
        return false;
    if (mapping->touched)
        mapping->idle_since = now;
    mapping->touched = false;
    return !mapping->users && (mapping->stale || by_key.count > MOST_MAPPINGS ||
                               now - mapping->idle_since > longest_idle_ns);
}

bool ms_ipc_has_stale(const struct ms_device *device)
{
    uint64_t now = ms_now_ns();
    bool found = false;

    ms_lock(&lock);
    MS_EACH(link, &mappings)
        found |= is_stale(MS_CONTAINER(link, struct ms_mapping, link), device, now);
    ms_unlock(&lock);
    return found;
}

void ms_ipc_sweep(const struct ms_device *device)
{
    struct ms_list stale = {0};
    uint64_t now = ms_now_ns();

    ms_lock(&lock);
    MS_EACH(link, &mappings) {
        struct ms_mapping *mapping = MS_CONTAINER(link, struct ms_mapping, link);
        if (device && !is_stale(mapping, device, now))
            continue;
        ms_map_remove(&by_key, mapping->key);
        ms_list_remove(&mappings, link);
        ms_list_append(&stale, link);
        stale_bytes -= mapping->stale ? MS_MAX(mapping->size, 2 << 20) : 0;
    }
    if (!device)
        ms_map_clear(&by_key, NULL);
    tell_peers();
    ms_unlock(&lock);

    MS_EACH(link, &stale) {
        struct ms_mapping *mapping = MS_CONTAINER(link, struct ms_mapping, link);
        if (!mapping->device->ops->check(mapping->device))
            mapping->device->ops->unmap(mapping->device, mapping->at);
        ms_error_forget();
        free(mapping);
    }
}
