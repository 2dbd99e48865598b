/* Peers' device memory, mapped into this process and kept mapped for the next time. */
#ifndef MS_TRANSPORT_IPC_H
#define MS_TRANSPORT_IPC_H

#include "device/buffer.h"
#include "transport/process.h"

struct ms_mapping;

/* Gives a view of a window for the kernels of device, or if that is NULL, of a device of the right
 * kind. False if it cannot be mapped. Safe on the progress thread. */
bool ms_ipc_open(struct ms_process *owner, const struct ms_window *window, struct ms_device *device,
                 struct ms_view *view, struct ms_mapping **mapping);

/* Takes NULL too. */
void ms_ipc_release(struct ms_mapping *mapping);

/* Whether there are mappings that are stale or have long been idle. */
bool ms_ipc_has_litter(void);

/* Closes those, or all. May wait for every stream of the device. */
void ms_ipc_sweep(bool all);

#endif
