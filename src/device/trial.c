/* Lights beacons, and visits them. */
#include "config.h"

#include "device/trial.h"

#include <pthread.h>

#include "device/copier.h"
#include "util/error.h"
#include "util/log.h"
#include "util/map.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct ms_view word_on(struct ms_device *device, void *at)
{
    return (struct ms_view){.at = at, .device = device};
}

int ms_trial_light_beacon(struct ms_device *device)
{
    struct ms_block *beacon = NULL;
    int err = MPI_SUCCESS;

    pthread_mutex_lock(&lock);
    if (!device->beacon) {
        device->nonce = ms_mix(ms_now_ns(), (uintptr_t)device);
        err = ms_pool_get(&device->arena, sizeof(struct ms_beacon), &beacon);
        err = err ? err
                  : ms_copy_now(ms_view_of_block(beacon), ms_view_of_host(&device->nonce),
                                sizeof device->nonce);
        if (err)
            ms_block_release(beacon);
        else
            device->beacon = beacon;
    }
    pthread_mutex_unlock(&lock);
    return err;
}

bool ms_trial_passes(struct ms_device *device, char *beacon, uint64_t nonce, unsigned place)
{
    struct ms_view own = word_on(device, &((struct ms_beacon *)beacon)->places[place]);
    uint64_t written = ~nonce ^ ms_now_ns();
    uint64_t read[2] = {0};

    int err = ms_copy_now(ms_view_of_host(&read[0]), word_on(device, beacon), sizeof nonce);
    err = err ? err : ms_copy_now(own, ms_view_of_host(&written), sizeof written);
    err = err ? err : ms_copy_now(ms_view_of_host(&read[1]), own, sizeof written);
    ms_error_forget();
    if (err || read[0] != nonce || read[1] != written)
        return false;
    device->is_far = true;
    return true;
}

bool ms_trial_has_passed(struct ms_device *device, struct ms_device *owner)
{
    const struct ms_device *verdict = ms_map_get(&device->tried, MS_KEY(owner));

    if (verdict)
        return verdict == owner;

    if (ms_trial_light_beacon(owner)) { /* the GPU may have room the next time */
        ms_error_forget();
        return false;
    }

    bool passes = ms_trial_passes(device, owner->beacon->at, owner->nonce, 0);
    if (!passes)
        ms_info("GPU %s cannot use the memory of GPU %s", device->address, owner->address);
    ms_map_put(&device->tried, MS_KEY(owner), passes ? owner : device);
    ms_error_forget();
    return passes;
}
