/* The table of leases, and their messages. The peer that maps keeps no record but the mapping. */
#include "config.h"

#include "transport/lease.h"

#include "transport/ipc.h"
#include "util/map.h"
#include "util/memory.h"

enum {
    LEASES = 1 << 13
};

/* "to" is the lease's number, "from" the sending process, and "context" the peer's mapping. */
enum kind {
    ASK,   /* the payload is the rkey */
    GRANT, /* "bytes" is the address of the allocation */
    NOT_YET,
    REFUSE,
    END
};

enum state {
    UNASKED,
    ASKED,
    GRANTED,
    REFUSED
};

struct lease {
    struct ms_endpoint *peer;
    struct ms_rkey rkey;
    uint64_t key, mapping;
    atomic_int holders;
    _Atomic enum state state; /* the engine changes it */
    uint16_t number;
    bool was_taken; /* since the last ms_lease_expire() */
};

_Atomic(struct ms_device *) ms_home;
_Atomic uint64_t *ms_lease_table;

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map by_key;
static struct lease *by_number[LEASES];
static uint16_t last_number;

int ms_lease_open(struct ms_device *device)
{
    struct ms_block *block;
    int err = ms_pool_get(&device->pinned, LEASES * sizeof *ms_lease_table, &block);

    if (err)
        return err;
    ms_lease_table = memset(block->at, 0, LEASES * sizeof *ms_lease_table);
    ms_home = device;
    return MPI_SUCCESS;
}

static struct lease *add(struct ms_endpoint *peer, const struct ms_rkey *rkey, uint64_t key)
{
    if (by_key.count == LEASES - 1 || peer->inbox->map_cache_full)
        return NULL;

    struct lease *lease = ms_malloc(sizeof *lease);
    if (!lease || ms_map_put(&by_key, key, lease)) {
        ms_error_forget();
        free(lease);
        return NULL;
    }
    do
        last_number = last_number % (LEASES - 1) + 1;
    while (by_number[last_number]);
    *lease = (struct lease){.peer = peer, .rkey = *rkey, .key = key, .number = last_number};
    lease->rkey.offset = 0;
    return by_number[last_number] = lease;
}

uint16_t ms_lease_take(struct ms_endpoint *peer, const struct ms_rkey *rkey,
                       struct ms_leases *leases)
{
    uint64_t key = ms_mix(peer->id, rkey->id);
    uint16_t number = 0;

    if (ms_make_room(&leases->numbers, &leases->room, leases->count, sizeof number)) {
        ms_error_forget();
        return 0;
    }
    ms_lock(&lock);
    struct lease *lease = ms_map_get(&by_key, key);
    if (!lease)
        lease = add(peer, rkey, key);
    if (lease && lease->state != REFUSED) {
        lease->holders++;
        lease->was_taken = true;
        leases->numbers[leases->count++] = number = lease->number;
    }
    ms_unlock(&lock);
    return number;
}

void ms_leases_release(struct ms_leases *leases)
{
    while (leases->count)
        by_number[leases->numbers[--leases->count]]->holders--;
    free(leases->numbers);
    *leases = (struct ms_leases){0};
}

static void tell(struct ms_endpoint *endpoint, struct ms_envelope envelope, const void *payload)
{
    envelope.protocol = MS_PROTOCOL_LEASE;
    envelope.from = ms_self->id;
    ms_must(
        ms_peer_send(&(struct ms_peer){.endpoint = endpoint}, &envelope, ms_view_of_host(payload)));
}

void ms_leases_ask(const struct ms_leases *leases)
{
    for (size_t i = 0; i < leases->count; i++) {
        struct lease *lease = by_number[leases->numbers[i]];
        struct ms_envelope envelope = {
            .kind = ASK, .to = lease->number, .payload_bytes = sizeof lease->rkey};

        if (lease->state != UNASKED)
            continue;
        lease->state = ASKED;
        tell(lease->peer, envelope, &lease->rkey);
    }
}

void ms_lease_expire(void)
{
    ms_lock(&lock);
    for (size_t number = 1; number < LEASES && by_key.count; number++) {
        struct lease *lease = by_number[number];
        if (!lease || lease->holders || lease->state == ASKED)
            continue;
        if (lease->was_taken) {
            lease->was_taken = false;
            continue;
        }
        if (lease->state == GRANTED)
            tell(lease->peer, (struct ms_envelope){.kind = END, .context = lease->mapping}, NULL);
        ms_lease_table[number] = 0;
        by_number[number] = NULL;
        free(ms_map_remove(&by_key, lease->key));
    }
    ms_unlock(&lock);
}

static void answer(const struct ms_envelope *question, const void *payload)
{
    struct ms_endpoint *owner = ms_endpoint_find(question->from);
    struct ms_envelope envelope = {.kind = ms_home ? REFUSE : NOT_YET, .to = question->to};
    struct ms_mapping *mapping;
    struct ms_rkey rkey;
    struct ms_view view;

    memcpy(&rkey, payload, sizeof rkey);
    if (ms_home && ms_ipc_open(owner, &rkey, ms_home, &view, &mapping)) {
        envelope.kind = GRANT;
        envelope.bytes = (uintptr_t)view.at;
        envelope.context = (uintptr_t)mapping;
    }
    tell(owner, envelope, NULL);
}

bool ms_lease_deliver(const struct ms_envelope *envelope, const void *payload)
{
    if (envelope->kind == ASK) {
        answer(envelope, payload);
    } else if (envelope->kind == END) {
        ms_ipc_release((struct ms_mapping *)(uintptr_t)envelope->context);
    } else if (envelope->kind == GRANT) {
        struct lease *lease = by_number[envelope->to];
        lease->mapping = envelope->context;
        lease->state = GRANTED;
        ms_lease_table[lease->number] = envelope->bytes - lease->rkey.base + 1;
    } else {
        by_number[envelope->to]->state = envelope->kind == REFUSE ? REFUSED : UNASKED;
    }
    return true;
}

void ms_lease_close(void)
{
    ms_map_clear(&by_key, free);
    memset(by_number, 0, sizeof by_number);
    ms_home = NULL;
}
