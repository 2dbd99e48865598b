/* Allocates and pins the rings. */
#include "config.h"

#include "kernel_route/channel/ring.h"

#include "transport/link_type.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* also for each is_ring_pinned */
static _Atomic(struct ms_block *) device_ring;

const struct ms_block *ms_device_ring(void)
{
    struct ms_block *block;

    if (!device_ring) {
        pthread_mutex_lock(&lock);
        if (!device_ring && !ms_pool_get(&ms_home->arena, MS_KERNEL_RING_BYTES, &block))
            device_ring = block;
        pthread_mutex_unlock(&lock);
        ms_error_forget();
    }
    block = device_ring;
    return block && block->region->exported ? block : NULL;
}

static bool pin_ring_of(struct ms_endpoint *owner)
{
    struct ms_device *home = ms_home;

    pthread_mutex_lock(&lock);
    if (!owner->is_ring_pinned)
        owner->is_ring_pinned =
            !home->ops->pin(home, owner->inbox->host_ring, MS_KERNEL_RING_BYTES);
    const bool is_pinned = owner->is_ring_pinned;
    pthread_mutex_unlock(&lock);
    ms_error_forget();
    return is_pinned;
}

bool ms_host_rings_open(const struct ms_channel *channel)
{
    struct ms_endpoint *self = channel->peers[channel->rank].endpoint;

    for (int place = 0; place < channel->ranks; place++) {
        struct ms_endpoint *peer = channel->peers[place].endpoint;
        _Atomic uint64_t *shown = &channel->control->host_rings[place];

        if (!*shown && peer != self &&
            ms_link_type_between(self, peer, ms_home) == MS_ACROSS_SOCKETS && pin_ring_of(peer))
            *shown = (uintptr_t)peer->inbox->host_ring;
    }
    return pin_ring_of(self);
}

/* The engine sets a peer's control block before its bit. */
uint64_t ms_host_ring_in(const struct ms_channel *channel, int place)
{
    return channel->connected >> place & 1
               ? channel->peers[place].control->host_rings[channel->rank]
               : 0;
}

void ms_rings_close(bool is_home_alive)
{
    struct ms_device *home = ms_home;

    ms_block_release(atomic_exchange(&device_ring, NULL));
    for (struct ms_endpoint *endpoint = ms_endpoints; endpoint; endpoint = endpoint->next)
        if (is_home_alive && endpoint->is_ring_pinned)
            home->ops->unpin(home, endpoint->inbox->host_ring);
}
