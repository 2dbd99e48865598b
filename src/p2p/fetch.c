/* A HEADER is matched and kept like any message, with the address of its fetch as the payload. Once
 * the fetch has both a receive and the data, the receive gets them as an EAGER. */
#include "config.h"

#include "p2p/fetch.h"

#include "kernel_route/p2p/fifo.h"
#include "p2p/flow.h"
#include "p2p/protocol.h"
#include "util/memory.h"

struct fetch {
    struct ms_flow_request request;
    struct ms_envelope header;
    struct ms_transfer *receive; /* once it is matched */
    void *data;                  /* if that has come first */
};

static struct ms_map fetches;

static uint64_t key_of(const struct ms_envelope *envelope)
{
    return ms_mix(ms_mix(envelope->context, (uint64_t)envelope->source), envelope->from);
}

static struct fetch *fetch_in(const void *payload)
{
    struct fetch *fetch;

    memcpy(&fetch, payload, sizeof(struct fetch *));
    return fetch;
}

static void destroy(void *value)
{
    struct fetch *fetch = value;

    if (!fetch->data)
        ms_flow_let_go(&fetch->request.peer);
    free(fetch->data);
    free(fetch);
}

static void discard(struct fetch *fetch)
{
    ms_flow_withdraw(&fetch->request);
    ms_map_remove(&fetches, key_of(&fetch->header));
    destroy(fetch);
}

/* NULL if the HEADER has to be delivered again. */
static struct fetch *create(const struct ms_envelope *header, const struct ms_flow_address *address)
{
    struct fetch *fetch = ms_calloc(1, sizeof *fetch);

    if (!fetch || !ms_flow_find_peer(address, &fetch->request.peer)) {
        free(fetch);
        return NULL;
    }
    fetch->request.send = header->from;
    fetch->request.bytes = (uint32_t)header->bytes;
    fetch->request.grants = address->grants;
    fetch->request.has_credit = header->flags & MS_HAS_CREDIT;
    fetch->header = *header;
    fetch->header.payload_bytes = sizeof(struct fetch *);
    if (!ms_map_put(&fetches, key_of(header), fetch))
        return fetch;
    ms_error_forget();
    destroy(fetch);
    return NULL;
}

static bool take_header(const struct ms_envelope *header, const void *payload)
{
    struct fetch *fetch = create(header, payload);

    if (!fetch)
        return false;
    ms_flow_widen(&fetch->request);
    if (!ms_fifo_deliver(&fetch->header, &fetch)) {
        discard(fetch);
        return false;
    }
    if (!fetch->receive && !(header->flags & MS_SYNCHRONOUS))
        ms_flow_enqueue(&fetch->request);
    return true;
}

static void finish(struct fetch *fetch, const void *data)
{
    struct ms_envelope eager = {.kind = MS_EAGER,
                                .flags = fetch->request.is_charged ? MS_CHARGED : 0,
                                .source = fetch->header.source,
                                .tag = fetch->header.tag,
                                .bytes = fetch->header.bytes};

    ms_flow_withdraw(&fetch->request);
    ms_receive_match(fetch->receive, &eager, data);
    discard(fetch);
}

/* It comes unasked if the sender has overdrawn. */
static bool take_data(const struct ms_envelope *envelope, const void *payload)
{
    struct fetch *fetch = ms_map_get(&fetches, key_of(envelope));

    if (!fetch)
        return true;
    ms_flow_note_data();
    if (fetch->receive) {
        finish(fetch, payload);
        return true;
    }
    if (!(fetch->data = ms_malloc(MS_MAX(envelope->payload_bytes, 1))))
        return false;
    memcpy(fetch->data, payload, envelope->payload_bytes);
    ms_flow_withdraw(&fetch->request);
    ms_flow_let_go(&fetch->request.peer);
    return true;
}

bool ms_fetch_deliver(const struct ms_envelope *envelope, const void *payload)
{
    return (envelope->kind == MS_HEADER ? take_header : take_data)(envelope, payload);
}

void ms_fetch_match(struct ms_transfer *receive, const void *payload)
{
    struct fetch *fetch = fetch_in(payload);

    fetch->receive = receive;
    receive->state.phase = MS_FETCHING;
    if (fetch->data)
        finish(fetch, fetch->data);
    else
        ms_flow_fetch(&fetch->request);
}

bool ms_fetch_cancel(const struct ms_peer *peer, const struct ms_arrival *arrival)
{
    if (arrival->envelope.flags & MS_CHARGED)
        ms_flow_release(peer, arrival->envelope.bytes);
    if (arrival->envelope.kind != MS_HEADER)
        return true;

    struct fetch *fetch = fetch_in(arrival->payload);
    if (fetch->request.is_charged || fetch->data)
        return false;
    discard(fetch);
    return true;
}

void ms_fetch_close(void)
{
    ms_map_clear(&fetches, destroy);
    ms_flow_close();
}
