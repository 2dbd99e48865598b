/* What the engine calls in the layers above it. */
#include "config.h"

#include "api/hooks.h"

#include "bypass/rts.h"
#include "kernel_route/channel/channel.h"
#include "kernel_route/p2p/fifo.h"
#include "kernel_route/transport/registration.h"
#include "matched/matched.h"
#include "nccl/connection.h"
#include "p2p/flow.h"
#include "p2p/growth.h"
#include "p2p/transfer.h"
#include "request/freed.h"
#include "rma/packet.h"
#include "transport/bulk.h"

static ms_deliver_fn *const handlers[MS_PROTOCOLS] = {
    [MS_PROTOCOL_P2P] = ms_transfer_deliver,
    [MS_PROTOCOL_RMA] = ms_packet_deliver,
    [MS_PROTOCOL_CHANNEL] = ms_channel_deliver,
    [MS_PROTOCOL_REGISTRATION] = ms_registration_deliver,
    [MS_PROTOCOL_BULK] = ms_bulk_deliver,
    [MS_PROTOCOL_CREDIT] = ms_flow_deliver,
    [MS_PROTOCOL_GROWTH] = ms_growth_deliver,
};

static bool deliver(const struct ms_envelope *envelope, const void *payload)
{
    return handlers[envelope->protocol](envelope, payload);
}

static void patrol(void)
{
    ms_rts_patrol();
    ms_nccl_patrol();
}

static void tick(void)
{
    ms_channel_patrol();
    ms_growth_patrol();
    ms_matched_patrol();
}

const struct ms_engine_hooks ms_hooks = {
    .deliver = deliver,
    .poll = ms_fifo_poll,
    .serve_freed = ms_freed_serve_tasks,
    .patrol = patrol,
    .tick = tick,
};
