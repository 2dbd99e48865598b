/* Trials of the way to another GPU. CUDA may grant peer access where the bus delivers nothing, as
 * with ACS or an IOMMU. These are for the program's threads. */
#ifndef MS_DEVICE_TRIAL_H
#define MS_DEVICE_TRIAL_H

#include "device/buffer.h"
#include "device/device.h"

enum {
    MS_BEACON_PLACES = 255
};

/* In a device's memory. Each visitor writes to a place of its own. */
struct ms_beacon {
    uint64_t nonce, places[MS_BEACON_PLACES];
};

/* Gives the device its beacon, unless it has one. */
int ms_trial_light_beacon(struct ms_device *device);

/* Whether the device's kernels read the nonce in another's beacon, and can write there. */
bool ms_trial_passes(struct ms_device *device, char *beacon, uint64_t nonce, unsigned place);

/* The same for two devices of this process, between which access is enabled. It is tried once. */
bool ms_trial_has_passed(struct ms_device *device, struct ms_device *owner);

#endif
