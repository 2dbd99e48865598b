/* Tries the way to each neighbour's GPU. */
#include "config.h"

#include "transport/reach.h"

#include <pthread.h>
#include <string.h>

#include "device/trial.h"
#include "transport/ipc.h"
#include "util/error.h"
#include "util/log.h"
#include "util/settings.h"

bool ms_reach_shares_gpu(const struct ms_endpoint *endpoint, const struct ms_device *device)
{
    return !memcmp(endpoint->inbox->uuid[device->ops->index], device->uuid, MS_UUID_BYTES);
}

static const char *find_obstacle(struct ms_endpoint *peer, struct ms_device *device)
{
    struct ms_beacon_card *shown = &peer->inbox->beacons[device->ops->index];
    struct ms_mapping *mapping;
    struct ms_view beacon;

    if (!ms_settings.peer_access.value)
        return "MPISTREAM_PEER_ACCESS is off";
    if (!shown->rkey.id)
        return "the other rank has MPISTREAM_PEER_ACCESS off, or no device memory to share";
    if (!ms_ipc_map(peer, &shown->rkey, device, &beacon, &mapping))
        return "CUDA cannot map the other GPU's memory; use GPUs with peer access (nvidia-smi topo "
               "-p2p r), and let each rank see them all";

    bool passes = ms_trial_passes(device, beacon.at, shown->nonce,
                                  1 + shown->visitors++ % (MS_BEACON_PLACES - 1));
    ms_ipc_release(mapping);
    return passes ? NULL
                  : "CUDA grants peer access, but data does not arrive; turn PCIe ACS off, or put "
                    "the IOMMU in passthrough mode";
}

static void show_beacon(struct ms_device *device, struct ms_beacon_card *own)
{
    own->rkey.id = 0;
    if (ms_settings.peer_access.value && !ms_trial_light_beacon(device))
        ms_rkey_of_block(device->beacon, &own->rkey);
    own->nonce = device->nonce;
    own->lit_on = (uintptr_t)device;
}

static void explore(struct ms_endpoint *peer, struct ms_device *device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct ms_beacon_card *own = &ms_self->inbox->beacons[device->ops->index];

    pthread_mutex_lock(&lock);
    if (own->lit_on != (uintptr_t)device)
        show_beacon(device, own);
    if (peer->tried_from != device && peer->inbox->beacons[device->ops->index].lit_on) {
        peer->obstacle = find_obstacle(peer, device);
        peer->tried_from = device;
        if (peer->obstacle)
            ms_info("a neighbour's GPU is reached through the host: %s", peer->obstacle);
    }
    ms_error_forget();
    pthread_mutex_unlock(&lock);
}

void ms_reach_explore(void)
{
    for (int backend = 0; backend < MS_BACKENDS && ms_self; backend++) {
        struct ms_device *device = ms_device_newest(backend);

        for (struct ms_endpoint *peer = ms_endpoints; device && device->has_kernels && peer;
             peer = peer->next)
            if (peer->inbox->has_kernels[backend] && ms_reach_is_untried(peer, device))
                explore(peer, device);
    }
}
