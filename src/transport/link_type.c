/* Compares the cards of two GPUs. */
#include "config.h"

#include "transport/link_type.h"

#include <string.h>

static bool lists_as_pcie_peer(const struct ms_gpu_topology *gpu,
                               const struct ms_gpu_topology *other)
{
    for (int i = 0; i < gpu->pcie_peer_count; i++)
        if (gpu->pcie_peers[i] == other->id)
            return true;
    return false;
}

static enum ms_link_type between_cards(const struct ms_gpu_card *one,
                                       const struct ms_gpu_card *other)
{
    const struct ms_gpu_topology *a = &one->topology;
    const struct ms_gpu_topology *b = &other->topology;

    if (!memcmp(one->uuid, other->uuid, MS_UUID_BYTES))
        return MS_SAME_GPU;
    if (!lists_as_pcie_peer(a, b) && !lists_as_pcie_peer(b, a))
        return MS_NVLINK;
    return a->socket && b->socket && a->socket != b->socket ? MS_ACROSS_SOCKETS : MS_PCIE;
}

enum ms_link_type ms_link_type_between(const struct ms_endpoint *a, const struct ms_endpoint *b,
                                       const struct ms_device *device)
{
    const struct ms_gpus *ours = &a->inbox->gpus;
    const struct ms_gpus *theirs = &b->inbox->gpus;
    enum ms_link_type slowest = MS_SAME_GPU;

    for (const struct ms_gpu_card *one = ours->cards; one < ours->cards + ours->count; one++)
        for (const struct ms_gpu_card *other = theirs->cards; other < theirs->cards + theirs->count;
             other++)
            if (one->backend == device->ops->index && other->backend == one->backend)
                slowest = MS_MAX(slowest, between_cards(one, other));
    return slowest;
}
