/* The cache of mappings.
 *
 * Closing one can be stuck while a stream waits, so the watchdog does it when nothing is enqueued.
 * The owners see to it that they do not keep much memory meanwhile: see export.h. */
#include "config.h"

#include "transport/ipc.h"

#include <sys/param.h>

#include "transport/reach.h"
#include "transport/vmm_share.h"
#include "util/error.h"
#include "util/fallback.h"
#include "util/log.h"
#include "util/map.h"
#include "util/memory.h"

static const uint64_t before_trim_ns = 1000000000;

struct ms_mapping {
    struct ms_link link;
    struct ms_endpoint *owner;
    struct ms_export_control *control; /* NULL for the memory of the owner's library */
    struct ms_device *device;
    uint64_t key, base, size; /* base is the owner's address */
    char *at;
    bool is_vmm;
    unsigned version; /* of its export */
    atomic_int users;
    bool stale;
    bool touched; /* since the last look at idle_since */
    uint64_t idle_since;
};

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map by_key;
static struct ms_list mappings;

static uint64_t key_of(const struct ms_endpoint *owner, const struct ms_rkey *rkey,
                       const struct ms_device *device, unsigned version)
{
    return ms_mix(ms_mix(owner->id + version, rkey->id), (uintptr_t)device);
}

/* The owner may not have noticed that its memory is gone, and has to end its registrations. */
static void mark_stale(const struct ms_endpoint *owner, uint64_t base, uint64_t end)
{
    MS_EACH(link, &mappings) {
        struct ms_mapping *old = MS_CONTAINER(link, struct ms_mapping, link);
        if (old->owner != owner || old->base >= end || base >= old->base + old->size)
            continue;
        old->stale = true;
        if (old->control)
            old->control->is_revoked = true;
    }
    ms_self->inbox->has_stale_mappings = owner->inbox->has_stale_mappings = true;
}

/* CUDA refuses to map pages again that an older mapping has. */
static int map(struct ms_mapping *mapping, const struct ms_rkey *rkey)
{
    const uint64_t page = MS_DEVICE_PAGE;
    uint64_t end = rkey->base + rkey->size;

    if (rkey->is_vmm)
        return ms_vmm_import(mapping->device, rkey, &mapping->at);

    int err = mapping->device->ops->map(mapping->device, &rkey->export, (void **)&mapping->at);
    if (err == MPI_ERR_PENDING)
        mark_stale(mapping->owner, rkey->base / page * page, roundup(end, page));
    return err;
}

static int add(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
               unsigned version, struct ms_mapping **out)
{
    struct ms_export_control *control = ms_endpoint_export_control(owner, rkey);
    uint64_t key = key_of(owner, rkey, device, version);
    struct ms_mapping *mapping = ms_malloc(sizeof *mapping);

    if (!mapping)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a mapping");
    *mapping = (struct ms_mapping){.owner = owner,
                                   .control = control,
                                   .device = device,
                                   .key = key,
                                   .base = rkey->base,
                                   .size = rkey->size,
                                   .is_vmm = rkey->is_vmm,
                                   .version = version};

    int err = ms_map_put(&by_key, key, mapping);
    if (control)
        control->mappings++;
    if (!err && control && control->id != rkey->id)
        err = ms_fail(MPI_ERR_PENDING, "a peer has revoked its buffer, to make room for others");
    if (!err && (err = map(mapping, rkey)) && control)
        control->has_failed = true;
    if (err) {
        if (control)
            control->mappings--;
        ms_map_remove(&by_key, key);
        free(mapping);
        return err;
    }
    ms_list_append(&mappings, &mapping->link);
    ms_fallback_end(rkey->is_vmm ? MS_FALLBACK_NO_VMM : MS_FALLBACK_NO_IPC);
    *out = mapping;
    return MPI_SUCCESS;
}

static bool has_mappings_of(const struct ms_endpoint *owner)
{
    bool has = false;

    ms_lock(&lock);
    MS_EACH(link, &mappings)
        has = has || MS_CONTAINER(link, struct ms_mapping, link)->owner == owner;
    ms_unlock(&lock);
    return has;
}

static void note_failure(const struct ms_rkey *rkey, int err)
{
    const char *cause = ms_error_forget();

    ms_info("staging through the host: %s", cause);
    if (rkey->is_vmm && err != MPI_ERR_PENDING)
        ms_fallback_note(MS_FALLBACK_NO_VMM, rkey->size,
                         "%s; raise ulimit -n, capture a graph again after its memory was "
                         "unmapped, or use cudaMalloc memory",
                         cause);
}

int ms_ipc_map(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
               struct ms_view *view, struct ms_mapping **out)
{
    unsigned version = ms_endpoint_export_version(owner, rkey);

    ms_lock(&lock);
    struct ms_mapping *mapping = ms_map_get(&by_key, key_of(owner, rkey, device, version));
    int err = mapping ? MPI_SUCCESS : add(owner, rkey, device, version, &mapping);
    if (err)
        note_failure(rkey, err);
    if (mapping) {
        mapping->users++;
        mapping->touched = true;
        *view = (struct ms_view){.at = mapping->at + rkey->offset, .device = device};
    }
    ms_unlock(&lock);
    *out = mapping;
    return err;
}

int ms_ipc_try_open(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
                    struct ms_view *view, struct ms_mapping **out)
{
    *out = NULL;
    if (!owner->inbox || !rkey->id)
        return MPI_ERR_ACCESS;
    if (!device)
        device = owner == ms_self ? (struct ms_device *)(uintptr_t)rkey->device
                                  : ms_device_newest((int)rkey->backend);
    if (!device || device->ops->index != (int)rkey->backend)
        return MPI_ERR_ACCESS;
    if (owner == ms_self) {
        *view = (struct ms_view){.at = (char *)(uintptr_t)(rkey->base + rkey->offset),
                                 .device = device};
        return rkey->device == (uintptr_t)device ? MPI_SUCCESS : MPI_ERR_ACCESS;
    }
    if (!device->has_kernels || !ms_reach_extends_to(owner, rkey, device))
        return MPI_ERR_ACCESS;

    /* A failure with VMM memory says nothing of CUDA IPC, by which the owner then relays it. */
    int err = ms_ipc_map(owner, rkey, device, view, out);
    if (err && err != MPI_ERR_PENDING && !rkey->is_vmm && !has_mappings_of(owner))
        owner->unmappable = true;
    if (err && owner->unmappable)
        ms_fallback_note(MS_FALLBACK_NO_IPC, rkey->size,
                         "CUDA IPC keeps failing, and MPISTREAM_LOG=info says why; start "
                         "containers with the host's IPC and PID namespaces");
    return err;
}

void ms_ipc_release(struct ms_mapping *mapping)
{
    const struct ms_export_control *control = mapping ? mapping->control : NULL;

    if (mapping && !--mapping->users && control && control->is_revoked)
        ms_self->inbox->has_stale_mappings = true;
}

bool ms_ipc_is_wanted_back(const struct ms_endpoint *owner, const struct ms_export_control *control,
                           uint64_t idle_ns)
{
    return control ? control->is_revoked : owner->inbox->will_trim && idle_ns > before_trim_ns;
}

static bool is_stale(struct ms_mapping *mapping, const struct ms_device *device, bool with_idle,
                     uint64_t now)
{
    if (mapping->device != device)
        return false;
    if (mapping->touched)
        mapping->idle_since = now;
    mapping->touched = false;

    uint64_t idle_ns = now - mapping->idle_since;
    return !mapping->users &&
           (mapping->stale || ms_ipc_is_wanted_back(mapping->owner, mapping->control, idle_ns) ||
            (with_idle && idle_ns > MS_IPC_LONGEST_IDLE_NS));
}

bool ms_ipc_has_stale(const struct ms_device *device, bool with_idle)
{
    uint64_t now = ms_now_ns();
    bool found = false;

    ms_lock(&lock);
    MS_EACH(link, &mappings)
        found |= is_stale(MS_CONTAINER(link, struct ms_mapping, link), device, with_idle, now);
    ms_unlock(&lock);
    return found;
}

/* A context takes its IPC mappings with it, but VMM ones are the process's. */
static void close_mapping(struct ms_mapping *mapping)
{
    struct ms_device *device = mapping->device;

    if (mapping->is_vmm)
        device->ops->vmm->unmap(device, mapping->at, mapping->size, mapping->size);
    else if (!device->ops->check(device))
        device->ops->unmap(device, mapping->at);
    ms_error_forget();
    if (mapping->control)
        mapping->control->mappings--;
    free(mapping);
}

static void move_to(struct ms_list *list, struct ms_mapping *mapping)
{
    ms_map_remove(&by_key, mapping->key);
    ms_list_remove(&mappings, &mapping->link);
    ms_list_append(list, &mapping->link);
}

static bool is_revoked_vmm(const struct ms_mapping *mapping)
{
    return mapping->is_vmm &&
           (mapping->control->is_revoked || mapping->control->version != mapping->version);
}

void ms_ipc_close_revoked_vmm(void)
{
    struct ms_list revoked = {0};

    ms_lock(&lock);
    MS_EACH(link, &mappings) {
        struct ms_mapping *mapping = MS_CONTAINER(link, struct ms_mapping, link);
        if (is_revoked_vmm(mapping) && !mapping->users)
            move_to(&revoked, mapping);
    }
    ms_unlock(&lock);
    MS_EACH(link, &revoked)
        close_mapping(MS_CONTAINER(link, struct ms_mapping, link));
}

void ms_ipc_sweep(const struct ms_device *device)
{
    struct ms_list stale = {0};
    uint64_t now = ms_now_ns();

    ms_lock(&lock);
    MS_EACH(link, &mappings) {
        struct ms_mapping *mapping = MS_CONTAINER(link, struct ms_mapping, link);
        if (device && !is_stale(mapping, device, true, now))
            continue;
        move_to(&stale, mapping);
    }
    if (!device)
        ms_map_clear(&by_key, NULL);
    ms_unlock(&lock);

    MS_EACH(link, &stale)
        close_mapping(MS_CONTAINER(link, struct ms_mapping, link));
}

bool ms_ipc_retry(void)
{
    bool has_failed = false;

    for (struct ms_endpoint *endpoint = ms_endpoints; endpoint; endpoint = endpoint->next)
        has_failed |= endpoint->unmappable && atomic_exchange(&endpoint->unmappable, false);
    return has_failed;
}
