/* Peers' device memory, mapped into this process and kept mapped for the next time. */
#ifndef MS_TRANSPORT_IPC_H
#define MS_TRANSPORT_IPC_H

#include "device/buffer.h"
#include "transport/endpoint.h"

#define MS_IPC_LONGEST_IDLE_NS UINT64_C(5000000000) /* after which any mapping is closed */

struct ms_mapping;

/* Gives a view of an rkey for the kernels of device, or if that is NULL, of a device of the right
 * kind. MPI_ERR_PENDING says that it may work after a sweep. No error has a message. Safe on the
 * progress thread. */
int ms_ipc_try_open(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
                    struct ms_view *view, struct ms_mapping **mapping);

static inline bool ms_ipc_open(struct ms_endpoint *owner, const struct ms_rkey *rkey,
                               struct ms_device *device, struct ms_view *view,
                               struct ms_mapping **mapping)
{
    return !ms_ipc_try_open(owner, rkey, device, view, mapping);
}

/* Like the first, for another process's memory, whether or not its GPU is known to be reached. A
 * failure does not count against the owner's other memory. */
int ms_ipc_map(struct ms_endpoint *owner, const struct ms_rkey *rkey, struct ms_device *device,
               struct ms_view *view, struct ms_mapping **mapping);

/* Takes NULL too. */
void ms_ipc_release(struct ms_mapping *mapping);

/* Whether the owner needs a mapping closed that has been idle for so long. control is NULL for the
 * memory of its library. */
bool ms_ipc_is_wanted_back(const struct ms_endpoint *owner, const struct ms_export_control *control,
                           uint64_t idle_ns);

/* Whether there are mappings on the device that are revoked, in the way of others, or if those
 * count, long idle. */
bool ms_ipc_has_stale(const struct ms_device *device, bool with_idle);

/* Closes those, or with NULL, all mappings. May wait for every stream of the device. */
void ms_ipc_sweep(const struct ms_device *device);

/* For the watchdog, at any time: unmapping VMM memory waits for no stream. */
void ms_ipc_close_revoked_vmm(void);

/* For the watchdog: gives the neighbours whose memory could not be mapped another try. False if
 * there are none. */
bool ms_ipc_retry(void);

#endif
