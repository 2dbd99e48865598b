/* Keeps the credits that this process gives: its senders' windows, and the pool. */
#include "config.h"

#include "p2p/flow.h"

#include "engine/engine.h"
#include "p2p/protocol.h"

enum {
    WIDEST_WINDOW = 2 << 20,
    MOST_WIDENING = 16 << 20 /* of all neighbours' windows, and of each fabric's others */
};

static struct pool {
    int64_t growth, stretch; /* beyond its first size */
    int64_t lent;            /* the senders' debts, and other loans */
    int64_t widening;        /* of the neighbours' windows */
    struct ms_list requests; /* of all senders, oldest first */
    const struct ms_flow_request *oldest_at_look;
    bool has_released, has_refused, has_fetched;
} pool;

static int64_t pool_size(void)
{
    return MS_FIRST_POOL + pool.growth + pool.stretch;
}

bool ms_flow_is_pool_empty(void)
{
    return pool.lent >= pool_size();
}

static int64_t cost_of(size_t bytes)
{
    return (int64_t)bytes + MS_MESSAGE_OVERHEAD;
}

/* ---- Messages ---- */

static struct ms_flow_address address_for(const struct ms_peer *peer)
{
    uint32_t grants = ms_flow_credits(peer)->grants_received;

    if (peer->endpoint->inbox)
        return (struct ms_flow_address){.endpoint = ms_self->id, .grants = grants};
    return (struct ms_flow_address){0, peer->fabric->id, peer->fabric->rank, grants};
}

bool ms_flow_find_peer(const struct ms_flow_address *address, struct ms_peer *peer)
{
    if (address->endpoint) {
        *peer = (struct ms_peer){.endpoint = ms_endpoint_find(address->endpoint)};
        return peer->endpoint;
    }
    *peer = (struct ms_peer){ms_fabric_find(address->fabric), address->rank, &ms_remote};
    return peer->fabric;
}

void ms_flow_let_go(const struct ms_peer *peer)
{
    if (peer->fabric)
        peer->fabric->unsent--;
}

void ms_flow_tell(const struct ms_peer *peer, struct ms_envelope envelope)
{
    struct ms_flow_address address = address_for(peer);

    envelope.payload_bytes = sizeof address;
    ms_must(ms_peer_send(peer, &envelope, ms_view_of_host(&address)));
    ms_engine.worked = true;
}

/* ---- The sender ---- */

bool ms_flow_may_overdraw(const struct ms_peer *peer, size_t bytes, bool is_hidden)
{
    const struct ms_inbox *inbox = peer->endpoint->inbox;

    if (!inbox || inbox->closed)
        return inbox;
    return is_hidden && !inbox->has_progress_thread &&
           -ms_flow_left_after(peer, bytes) < pool_size() / 2;
}

bool ms_flow_deliver(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_peer peer;

    if (!ms_flow_find_peer(payload, &peer))
        return true;
    ms_flow_credits(&peer)->spent -= (int64_t)envelope->bytes;
    ms_flow_credits(&peer)->grants_received++;
    ms_flow_let_go(&peer);
    return true;
}

/* ---- The receiver ---- */

static int64_t window_of(const struct ms_peer *peer)
{
    return ms_flow_first_window(peer) + ms_flow_credits(peer)->widening;
}

static void add_to_balance(struct ms_credits *credits, int64_t bytes)
{
    pool.lent += MS_MIN(credits->balance, 0) - MS_MIN(credits->balance + bytes, 0);
    credits->balance += bytes;
}

static void grant(const struct ms_peer *peer, int64_t bytes)
{
    ms_flow_credits(peer)->grants_sent++;
    ms_flow_tell(peer,
                 (struct ms_envelope){.protocol = MS_PROTOCOL_CREDIT, .bytes = (uint64_t)bytes});
}

/* Gives the credits that the sender gains. */
static int64_t widen(const struct ms_peer *peer, int64_t window)
{
    int64_t *total = peer->endpoint->inbox ? &pool.widening : &peer->fabric->widening;
    int64_t gain = MS_MAX(MS_MIN(window - window_of(peer), MOST_WIDENING - *total), 0);

    *total += gain;
    ms_flow_credits(peer)->widening += (int32_t)gain;
    return gain;
}

/* Whether the sender was out of credit although it had all that has been granted. */
static bool needs_grant(const struct ms_flow_request *request)
{
    return !request->has_credit && request->grants == ms_flow_credits(&request->peer)->grants_sent;
}

void ms_flow_widen(const struct ms_flow_request *request)
{
    const struct ms_peer *peer = &request->peer;
    int64_t window = MS_MIN(MS_MAX(2 * window_of(peer), MS_FIRST_WINDOW), WIDEST_WINDOW);
    int64_t gain = needs_grant(request) ? widen(peer, window) : 0;

    if (gain)
        grant(peer, gain);
}

void ms_flow_withdraw(struct ms_flow_request *request)
{
    if (!request->is_queued)
        return;
    request->is_queued = false;
    ms_list_remove(&pool.requests, &request->link);
    ms_list_remove(&ms_flow_credits(&request->peer)->requests, &request->peer_link);
    if (pool.oldest_at_look == request)
        pool.oldest_at_look = NULL;
}

void ms_flow_fetch(struct ms_flow_request *request)
{
    struct ms_envelope envelope = {.kind = MS_FETCH, .to = request->send};

    if (request->is_charged)
        return;
    ms_flow_withdraw(request);
    request->is_charged = true;
    add_to_balance(ms_flow_credits(&request->peer), -cost_of(request->bytes));
    ms_must(ms_peer_send(&request->peer, &envelope, ms_view_of_host(NULL)));
    ms_engine.worked = true;
}

void ms_flow_note_data(void)
{
    pool.has_fetched = true;
}

static struct ms_flow_request *oldest_request(void)
{
    struct ms_link *first = pool.requests.first;

    return first ? MS_CONTAINER(first, struct ms_flow_request, link) : NULL;
}

/* A sender's last request brings it a window's worth, so that not each send needs a round trip. */
static void lend(void)
{
    while (pool.requests.first && !ms_flow_is_pool_empty()) {
        struct ms_flow_request *request = oldest_request();
        const struct ms_peer *peer = &request->peer;

        if (!request->peer_link.next && needs_grant(request)) {
            add_to_balance(ms_flow_credits(peer), -window_of(peer));
            grant(peer, window_of(peer));
        }
        ms_flow_fetch(request);
    }
}

static void fetch_on_balance(struct ms_credits *credits)
{
    MS_EACH(link, &credits->requests) {
        struct ms_flow_request *request = MS_CONTAINER(link, struct ms_flow_request, peer_link);
        if (credits->balance < cost_of(request->bytes))
            return;
        ms_flow_fetch(request);
    }
}

void ms_flow_enqueue(struct ms_flow_request *request)
{
    struct ms_credits *credits = ms_flow_credits(&request->peer);

    request->is_queued = true;
    ms_list_append(&pool.requests, &request->link);
    ms_list_append(&credits->requests, &request->peer_link);
    fetch_on_balance(credits);
    lend();
}

/* Each send on the general route empties its kernel's FIFO, which then takes many more. So the
 * sender loses its credits until the debt has gone down. It has at most a window and a loan. */
void ms_flow_absorb(const struct ms_peer *peer, size_t bytes)
{
    struct ms_credits *credits = ms_flow_credits(peer);

    add_to_balance(credits, -cost_of(bytes));
    if (credits->is_revoked || credits->balance >= 0 || !ms_flow_is_pool_empty())
        return;
    credits->is_revoked = true;
    grant(peer, -2L * WIDEST_WINDOW);
}

void ms_flow_release(const struct ms_peer *peer, size_t bytes)
{
    struct ms_credits *credits = ms_flow_credits(peer);

    pool.has_released = true;
    add_to_balance(credits, cost_of(bytes));
    if (credits->is_revoked && (credits->balance >= 0 || !ms_flow_is_pool_empty())) {
        credits->is_revoked = false;
        grant(peer, 2L * WIDEST_WINDOW);
    }
    if (pool.requests.first) {
        fetch_on_balance(credits);
        lend();
    }
    /* A peer that talks this much should not need a grant for every few messages. */
    if (2 * credits->balance >= window_of(peer) && !credits->requests.first) {
        grant(peer, credits->balance + widen(peer, MS_FIRST_WINDOW));
        credits->balance = 0;
    }
}

bool ms_flow_borrow(size_t bytes)
{
    if (ms_flow_is_pool_empty()) {
        pool.has_refused = true;
        return false;
    }
    pool.lent += (int64_t)bytes;
    return true;
}

void ms_flow_repay(size_t bytes)
{
    pool.lent -= (int64_t)bytes;
    pool.has_released = true;
    lend();
}

/* ---- The pool's size ---- */

struct ms_flow_news ms_flow_look(void)
{
    bool is_stuck = pool.oldest_at_look || (pool.has_refused && !pool.has_released);
    struct ms_flow_news news = {is_stuck, pool.has_released || pool.has_fetched,
                                pool.lent < MS_FIRST_POOL / 2};

    pool.oldest_at_look = oldest_request();
    pool.has_released = pool.has_refused = pool.has_fetched = false;
    return news;
}

void ms_flow_grow_pool(void)
{
    pool.growth += (MS_FIRST_POOL + pool.growth) / 2;
    lend();
}

void ms_flow_stretch_pool(int64_t bytes)
{
    pool.stretch = bytes;
    lend();
}

void ms_flow_close(void)
{
    pool = (struct pool){0};
}
