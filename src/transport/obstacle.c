/* Reads the obstacle from what is known of the peer and the device. */
#include "config.h"

#include "transport/obstacle.h"

#include "util/fallback.h"
#include "util/settings.h"

static const char no_room[] = "the GPU has no room for staging; leave 128 MiB of it free, or use "
                              "cudaMalloc memory within MPISTREAM_MAP_LIMIT";

static bool lacks_room(const struct ms_device *device)
{
    return device->arena.has_failed || device->rings.has_failed;
}

const char *ms_obstacle_find(const struct ms_endpoint *peer, const struct ms_device *device)
{
    if (!peer->inbox)
        return ms_endpoint_why_hidden ? ms_endpoint_why_hidden
                                      : "over a network with GPUDirect, use a CUDA-aware MPI and "
                                        "MPISTREAM_GPUDIRECT=on, or MPISTREAM_NCCL=on";
    if (peer->obstacle)
        return peer->obstacle;
    if (device && !(device->has_kernels && peer->inbox->has_kernels[device->ops->index]))
        return "one of the two has not loaded the kernels; MPISTREAM_LOG=info says why";
    if (peer->unmappable)
        return "CUDA IPC has failed; MPISTREAM_LOG=info says why";
    return device && lacks_room(device) ? no_room : NULL;
}

/* A failure to load the kernels, or to map, is noted by the rank that has it. */
void ms_obstacle_note(const struct ms_endpoint *peer, struct ms_device *device, size_t bytes)
{
    const char *obstacle = peer->inbox ? peer->obstacle : ms_endpoint_why_hidden;

    if (ms_endpoint_can_map(peer, device)) {
        if (lacks_room(device))
            ms_fallback_note(MS_FALLBACK_NO_DEVICE_STAGING, bytes, "%s", no_room);
    } else if (obstacle && !peer->inbox) {
        ms_fallback_note(MS_FALLBACK_NO_NEIGHBOURS, bytes, "%s", obstacle);
    } else if (obstacle && ms_settings.peer_access.value) {
        ms_fallback_note(MS_FALLBACK_NO_PEER_ACCESS, bytes, "%s", obstacle);
    }
}
