/* Registrations: a peer keeps one of our allocations mapped, and our kernels know at what address.
 *
 * So a kernel can offer a buffer by an address that the peer's kernel uses as it is. The engine
 * asks for a registration when an attempt has declined. One that no gate holds lasts as long as the
 * peer's mapping would without it. */
#ifndef MS_KERNEL_ROUTE_TRANSPORT_REGISTRATION_H
#define MS_KERNEL_ROUTE_TRANSPORT_REGISTRATION_H

#include "transport/transport.h"

/* The registrations that one gate holds, by their numbers. A zeroed set is empty. */
struct ms_registrations {
    uint16_t *numbers;
    size_t count, room;
};

/* The device on which this process takes the kernel route, and maps for its peers; or NULL. */
extern _Atomic(struct ms_device *) ms_home;

/* Pinned, by number: the peer's address less ours, plus 1; or 0 while the peer has no mapping. */
extern _Atomic uint64_t *ms_registration_table;

/* How many of those have gone back to 0 while gates held them, as when VMM memory is remapped. The
 * home's struct ms_route_state follows this. */
extern _Atomic uint32_t ms_registration_withdrawals;

/* Makes the device the home. For one thread at a time. */
int ms_registration_open(struct ms_device *device);

/* Adds the peer's registration on an allocation to the set, and gives its number, or 0 for none. A
 * graph also gets one that has been refused, since it will outlast that. */
uint16_t ms_registration_take(struct ms_endpoint *peer, const struct ms_rkey *rkey,
                              bool is_captured, struct ms_registrations *registrations);
void ms_registrations_release(struct ms_registrations *registrations);

/* With the engine's lock. The second is for the watchdog. */
void ms_registrations_ask(const struct ms_registrations *registrations);
void ms_registration_expire(uint64_t now);
ms_deliver_fn ms_registration_deliver;

void ms_registration_close(void);

#endif
