/* Announces this process's GPUs, and tries the way from each to each of a neighbour's. A GPU goes
 * by its index among the cards in its process's inbox. */
#include "config.h"

#include "transport/reach.h"

#include <string.h>

#include "device/trial.h"
#include "transport/ipc.h"
#include "util/error.h"
#include "util/log.h"
#include "util/settings.h"
#include "util/worker.h"

enum {
    NONE = -1
};

static atomic_bool is_exploring, may_light_again;

static bool is_of_kind(const struct ms_gpu_card *card, const struct ms_device *device)
{
    return card->backend == device->ops->index;
}

static bool is_on(const struct ms_gpu_card *card, const struct ms_device *device)
{
    return is_of_kind(card, device) && !memcmp(card->uuid, device->uuid, MS_UUID_BYTES);
}

static int find_gpu(const struct ms_gpus *gpus, const struct ms_device *device)
{
    for (int gpu = 0; gpu < gpus->count; gpu++)
        if (is_on(&gpus->cards[gpu], device))
            return gpu;
    return NONE;
}

static int find_context(const struct ms_gpus *gpus, uint64_t address)
{
    for (int i = 0; i < gpus->context_count; i++)
        if (gpus->contexts[i].address == address)
            return gpus->contexts[i].gpu;
    return NONE;
}

/* The program may have destroyed the older contexts. */
static struct ms_device *newest_on(const struct ms_gpu_card *card)
{
    struct ms_device *device = ms_devices;

    while (!is_on(card, device))
        device = device->next;
    return device;
}

/* All contexts of a GPU share the outcome of its trials. */
static void spread_is_far(const struct ms_gpu_card *card)
{
    bool is_far = false;

    for (const struct ms_device *device = ms_devices; device; device = device->next)
        is_far = is_far || (is_on(card, device) && device->is_far);
    for (struct ms_device *device = ms_devices; device && is_far; device = device->next)
        if (is_on(card, device))
            device->is_far = true;
}

/* ---- Announcing ---- */

/* An entry is complete before its count says so. */
static void list(struct ms_gpus *own, const struct ms_device *device)
{
    int gpu = find_gpu(own, device);

    if (gpu == NONE && own->count < MS_MOST_GPUS) {
        gpu = own->count;
        own->cards[gpu].backend = device->ops->index;
        memcpy(own->cards[gpu].uuid, device->uuid, MS_UUID_BYTES);
        own->cards[gpu].topology = device->topology;
        own->count++;
    }
    if (find_context(own, (uintptr_t)device) == NONE && own->context_count < MS_MOST_CONTEXTS) {
        own->contexts[own->context_count].address = (uintptr_t)device;
        own->contexts[own->context_count].gpu = gpu;
        own->context_count++;
    }
}

void ms_reach_announce(void)
{
    struct ms_inbox *inbox = ms_self->inbox;
    struct ms_gpus *own = &inbox->gpus;
    bool has_kernels[MS_BACKENDS] = {false};

    for (const struct ms_device *device = ms_devices; device; device = device->next)
        list(own, device);
    for (struct ms_gpu_card *card = own->cards; card < own->cards + own->count; card++) {
        spread_is_far(card);
        card->has_kernels = newest_on(card)->has_kernels;
        has_kernels[card->backend] |= card->has_kernels;
        inbox->has_device[card->backend] = true;
    }
    for (int backend = 0; backend < MS_BACKENDS; backend++)
        inbox->has_kernels[backend] = has_kernels[backend];
    own->changes++;
}

/* ---- What is known ---- */

bool ms_reach_uses_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device)
{
    return find_gpu(&endpoint->inbox->gpus, device) != NONE;
}

bool ms_reach_shares_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device)
{
    const struct ms_gpus *gpus = &endpoint->inbox->gpus;

    for (int gpu = 0; gpu < gpus->count; gpu++)
        if (is_of_kind(&gpus->cards[gpu], device) && !is_on(&gpus->cards[gpu], device))
            return false;
    return ms_reach_uses_gpu(endpoint, device);
}

static enum ms_trial outcome(const struct ms_endpoint *endpoint, int gpu,
                             const struct ms_device *device)
{
    if (gpu == NONE)
        return MS_TRIAL_UNTRIED;
    if (is_on(&endpoint->inbox->gpus.cards[gpu], device))
        return MS_TRIAL_PASSED;

    int own = find_gpu(&ms_self->inbox->gpus, device);
    return own == NONE ? MS_TRIAL_UNTRIED : endpoint->trials[own][gpu];
}

/* The owner has announced a device before it hands out an rkey of it. */
static int gpu_of(const struct ms_endpoint *owner, const struct ms_rkey *rkey)
{
    const struct ms_gpus *gpus = &owner->inbox->gpus;

    return gpus->count == 1 ? 0 : find_context(gpus, rkey->device);
}

bool ms_reach_is_untried(const struct ms_endpoint *endpoint, const struct ms_rkey *rkey,
                         const struct ms_device *device)
{
    return outcome(endpoint, gpu_of(endpoint, rkey), device) == MS_TRIAL_UNTRIED;
}

bool ms_reach_extends_to(const struct ms_endpoint *endpoint, const struct ms_rkey *rkey,
                         const struct ms_device *device)
{
    return outcome(endpoint, gpu_of(endpoint, rkey), device) == MS_TRIAL_PASSED;
}

bool ms_reach_extends_to_any(const struct ms_endpoint *endpoint, const struct ms_device *device)
{
    const struct ms_gpus *gpus = &endpoint->inbox->gpus;

    for (int gpu = 0; gpu < gpus->count; gpu++)
        if (gpus->cards[gpu].has_kernels && outcome(endpoint, gpu, device) == MS_TRIAL_PASSED)
            return true;
    return false;
}

/* ---- Trying ---- */

static const char bus_fault[] = "CUDA grants peer access, but data does not arrive; turn PCIe ACS "
                                "off, or put the IOMMU in passthrough mode";

static const char *find_obstacle(struct ms_endpoint *peer, struct ms_gpu_card *shown,
                                 struct ms_device *device)
{
    struct ms_mapping *mapping;
    struct ms_view beacon;

    if (!ms_settings.peer_access.value)
        return "MPISTREAM_PEER_ACCESS is off";
    if (!shown->beacon.id)
        return "the other rank has MPISTREAM_PEER_ACCESS off, or no device memory to share";
    if (ms_ipc_map(peer, &shown->beacon, device, &beacon, &mapping))
        return "CUDA cannot map the other GPU's memory; use GPUs with peer access (nvidia-smi topo "
               "-p2p r), and let each rank see them all";

    bool passes = ms_trial_passes(device, beacon.at, shown->nonce,
                                  1 + shown->visitors++ % (MS_BEACON_PLACES - 1));
    ms_ipc_release(mapping);
    return passes ? NULL : bus_fault;
}

static void show_beacon(struct ms_gpu_card *own, struct ms_device *device)
{
    own->lit_on = 0;
    own->beacon.id = 0;
    if (ms_settings.peer_access.value && !ms_trial_light_beacon(device))
        ms_rkey_of_block(device->beacon, &own->beacon);
    own->nonce = device->nonce;
    own->lit_on = (uintptr_t)device;
    ms_self->inbox->gpus.changes++;
}

static bool lacks_beacon(const struct ms_gpu_card *own)
{
    return own->lit_on && !own->beacon.id;
}

static bool need_trial(const struct ms_gpu_card *own, const struct ms_gpu_card *other)
{
    return own->has_kernels && other->has_kernels && own->backend == other->backend &&
           memcmp(own->uuid, other->uuid, MS_UUID_BYTES) != 0;
}

/* Makes the trial unless it has passed, and gives the obstacle if there is one. */
static const char *try_pair(struct ms_endpoint *peer, int from, int to)
{
    struct ms_gpu_card *own = &ms_self->inbox->gpus.cards[from];
    struct ms_gpu_card *other = &peer->inbox->gpus.cards[to];
    struct ms_device *device = newest_on(own);

    if (!need_trial(own, other) || !device->has_kernels)
        return NULL;
    if (own->lit_on != (uintptr_t)device)
        show_beacon(own, device);
    if (!other->lit_on || peer->trials[from][to] == MS_TRIAL_PASSED)
        return NULL;

    const char *obstacle = find_obstacle(peer, other, device);
    if (obstacle && peer->trials[from][to] == MS_TRIAL_UNTRIED)
        ms_info("a neighbour's GPU is reached through the host: %s", obstacle);
    else if (!obstacle && peer->trials[from][to] == MS_TRIAL_FAILED)
        ms_info("a neighbour's GPU is now reached directly");
    spread_is_far(own);
    peer->trials[from][to] = obstacle ? MS_TRIAL_FAILED : MS_TRIAL_PASSED;
    return obstacle;
}

static unsigned changes_with(const struct ms_endpoint *peer)
{
    return ms_self->inbox->gpus.changes + peer->inbox->gpus.changes;
}

static bool has_other_gpu(const struct ms_endpoint *peer)
{
    const struct ms_gpus *own = &ms_self->inbox->gpus;

    for (int from = 0; from < own->count; from++)
        for (int to = 0; to < peer->inbox->gpus.count; to++)
            if (need_trial(&own->cards[from], &peer->inbox->gpus.cards[to]))
                return true;
    return false;
}

static bool is_due(struct ms_endpoint *peer)
{
    unsigned changes = changes_with(peer);

    if (peer->explored == changes)
        return false;
    if (peer != ms_self && has_other_gpu(peer))
        return true;
    peer->explored = changes;
    return false;
}

static void try_all_pairs(struct ms_endpoint *peer)
{
    unsigned changes = changes_with(peer);
    const char *obstacle = NULL;

    for (int from = 0; from < ms_self->inbox->gpus.count; from++)
        for (int to = 0; to < peer->inbox->gpus.count; to++) {
            const char *found = try_pair(peer, from, to);
            obstacle = found ? found : obstacle;
        }
    peer->obstacle = obstacle;
    peer->explored = changes;
}

static void explore(struct ms_job *job)
{
    struct ms_gpus *gpus = &ms_self->inbox->gpus;

    (void)job;
    if (atomic_exchange(&may_light_again, false))
        for (struct ms_gpu_card *own = gpus->cards; own < gpus->cards + gpus->count; own++)
            if (lacks_beacon(own))
                show_beacon(own, newest_on(own));
    for (struct ms_endpoint *peer = ms_endpoints; peer; peer = peer->next)
        if (is_due(peer))
            try_all_pairs(peer);
    ms_error_forget();
    is_exploring = false;
}

/* The waits that are on a stream already would not flush what other GPUs then write. */
static bool may_explore_beside_streams(void)
{
    for (const struct ms_device *device = ms_devices; device; device = device->next)
        if (device->can_flush && !device->is_far)
            return false;
    return true;
}

bool ms_reach_explore(bool may_block)
{
    static struct ms_job job = {.run = explore};
    struct ms_endpoint *peer = ms_self ? ms_endpoints : NULL;

    while (peer && !is_due(peer))
        peer = peer->next;
    if (!peer || (!may_block && !may_explore_beside_streams()))
        return false;
    if (atomic_exchange(&is_exploring, true))
        return true;
    (may_block ? explore : ms_worker_submit)(&job);
    return !may_block;
}

/* A change of our GPUs makes the trials due, in the neighbours too. */
bool ms_reach_retry(void)
{
    struct ms_endpoint *self = ms_self;
    bool has_failed = false;

    if (!self || !ms_settings.peer_access.value)
        return false;
    for (int gpu = 0; gpu < self->inbox->gpus.count; gpu++)
        has_failed = has_failed || lacks_beacon(&self->inbox->gpus.cards[gpu]);
    for (const struct ms_endpoint *peer = ms_endpoints; peer; peer = peer->next)
        has_failed = has_failed || (peer->obstacle && peer->obstacle != bus_fault);
    if (has_failed) {
        may_light_again = true;
        self->inbox->gpus.changes++;
    }
    return has_failed;
}
