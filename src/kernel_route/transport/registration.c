/* The table of registrations, and their messages. The peer that maps keeps no record but the
 * mapping. */
#include "config.h"

#include "kernel_route/transport/registration.h"

#include <pthread.h>

#include "device/copier.h"
#include "transport/ipc.h"
#include "util/map.h"
#include "util/memory.h"
#include "util/worker.h"

enum {
    REGISTRATIONS = 1 << 13,
    RETRY_NS = 100000000 /* for which a refusal stands */
};

/* "to" is the registration's number, "from" the sending process, and "context" the peer's mapping.
 */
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

struct registration {
    struct ms_endpoint *peer;
    struct ms_rkey rkey;
    uint64_t key, mapping;
    unsigned version; /* of the export */
    atomic_int holders;
    _Atomic enum state state; /* the engine changes it */
    uint16_t number;
    bool was_taken; /* since the last look at idle_since */
    uint64_t idle_since, refused_at;
};

_Atomic(struct ms_device *) ms_home;
_Atomic uint64_t *ms_registration_table;
_Atomic uint32_t ms_registration_withdrawals;

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map by_key;
static struct registration *by_number[REGISTRATIONS];
static uint16_t last_number;

int ms_registration_open(struct ms_device *device)
{
    struct ms_block *block;
    int err = ms_pool_get(&device->pinned, REGISTRATIONS * sizeof *ms_registration_table, &block);

    if (err)
        return err;
    ms_registration_table = memset(block->at, 0, REGISTRATIONS * sizeof *ms_registration_table);
    ms_home = device;
    return MPI_SUCCESS;
}

static struct registration *add(struct ms_endpoint *peer, const struct ms_rkey *rkey, uint64_t key)
{
    if (by_key.count == REGISTRATIONS - 1)
        return NULL;

    struct registration *registration = ms_malloc(sizeof *registration);
    if (!registration || ms_map_put(&by_key, key, registration)) {
        ms_error_forget();
        free(registration);
        return NULL;
    }
    do
        last_number = last_number % (REGISTRATIONS - 1) + 1;
    while (by_number[last_number]);
    *registration =
        (struct registration){.peer = peer, .rkey = *rkey, .key = key, .number = last_number};
    registration->rkey.offset = 0;
    registration->version = ms_endpoint_export_version(ms_self, rkey);
    return by_number[last_number] = registration;
}

/* One that has been withdrawn has its mapping still. */
static bool may_ask_again(const struct registration *registration)
{
    return registration->state == REFUSED && !registration->mapping;
}

uint16_t ms_registration_take(struct ms_endpoint *peer, const struct ms_rkey *rkey,
                              bool is_captured, struct ms_registrations *registrations)
{
    uint64_t key = ms_mix(peer->id, rkey->id);
    uint16_t number = 0;

    if (ms_make_room(&registrations->numbers, &registrations->room, registrations->count,
                     sizeof number)) {
        ms_error_forget();
        return 0;
    }
    ms_lock(&lock);
    struct registration *registration = ms_map_get(&by_key, key);
    if (!registration)
        registration = add(peer, rkey, key);
    if (registration &&
        (registration->state != REFUSED || (is_captured && may_ask_again(registration)))) {
        registration->holders++;
        registration->was_taken = true;
        registrations->numbers[registrations->count++] = number = registration->number;
    }
    ms_unlock(&lock);
    return number;
}

void ms_registrations_release(struct ms_registrations *registrations)
{
    while (registrations->count)
        by_number[registrations->numbers[--registrations->count]]->holders--;
    free(registrations->numbers);
    *registrations = (struct ms_registrations){0};
}

static void tell(struct ms_endpoint *endpoint, struct ms_envelope envelope, const void *payload)
{
    envelope.protocol = MS_PROTOCOL_REGISTRATION;
    envelope.from = ms_self->id;
    ms_must(
        ms_peer_send(&(struct ms_peer){.endpoint = endpoint}, &envelope, ms_view_of_host(payload)));
}

void ms_registrations_ask(const struct ms_registrations *registrations)
{
    for (size_t i = 0; i < registrations->count; i++) {
        struct registration *registration = by_number[registrations->numbers[i]];
        struct ms_envelope envelope = {
            .kind = ASK, .to = registration->number, .payload_bytes = sizeof registration->rkey};

        if (registration->state != UNASKED)
            continue;
        registration->state = ASKED;
        tell(registration->peer, envelope, &registration->rkey);
    }
}

static void show_withdrawals(struct ms_job *job)
{
    static pthread_mutex_t in_order = PTHREAD_MUTEX_INITIALIZER;
    struct ms_device *home = ms_home;

    free(job);
    pthread_mutex_lock(&in_order);
    const uint64_t count = ms_registration_withdrawals;
    if (home && ms_copy_now((struct ms_view){.at = (char *)&home->zeroed->route.withdrawals,
                                             .device = home},
                            ms_view_of_host(&count), sizeof count))
        ms_error_forget(); /* the context is gone, and its graphs with it */
    pthread_mutex_unlock(&in_order);
}

/* The peer's mapping has other pieces than the program by now. It stays, since an offer may still
 * be on its way, but later ones are left to the general route. */
static void withdraw_if_remapped(struct registration *registration)
{
    if (registration->state != GRANTED ||
        registration->version == ms_endpoint_export_version(ms_self, &registration->rkey))
        return;

    struct ms_job *job = ms_calloc(1, sizeof *job);
    if (!job) /* until the next expiry */
        return;
    ms_registration_table[registration->number] = 0;
    registration->state = REFUSED;
    ms_registration_withdrawals++;
    job->run = show_withdrawals;
    ms_worker_submit(job);
}

/* Whether the peer would close its mapping now, but for the registration. */
static bool is_wanted_back(const struct registration *registration, uint64_t idle_ns)
{
    const struct ms_export_control *control =
        ms_endpoint_export_control(ms_self, &registration->rkey);

    return ms_ipc_is_wanted_back(ms_self, control, idle_ns) || idle_ns > MS_IPC_LONGEST_IDLE_NS;
}

static bool has_expired(struct registration *registration, uint64_t now)
{
    if (registration->was_taken || registration->holders)
        registration->idle_since = now;
    registration->was_taken = false;

    const uint64_t idle_ns = now - registration->idle_since;
    if (registration->holders || registration->state == ASKED)
        return false;
    return registration->state == GRANTED ? is_wanted_back(registration, idle_ns)
                                          : idle_ns > RETRY_NS;
}

static void end(struct registration *registration)
{
    if (registration->mapping)
        tell(registration->peer,
             (struct ms_envelope){.kind = END, .context = registration->mapping}, NULL);
    ms_registration_table[registration->number] = 0;
    by_number[registration->number] = NULL;
    free(ms_map_remove(&by_key, registration->key));
}

void ms_registration_expire(uint64_t now)
{
    ms_lock(&lock);
    for (size_t number = 1; number < REGISTRATIONS && by_key.count; number++) {
        struct registration *registration = by_number[number];
        if (!registration)
            continue;
        withdraw_if_remapped(registration);
        if (has_expired(registration, now))
            end(registration);
        else if (may_ask_again(registration) && now > registration->refused_at + RETRY_NS)
            registration->state = UNASKED;
    }
    ms_unlock(&lock);
}

static void answer(const struct ms_envelope *question, const void *payload)
{
    struct ms_endpoint *owner = ms_endpoint_find(question->from);
    struct ms_envelope envelope = {.kind = ms_home ? REFUSE : NOT_YET, .to = question->to};
    bool was_unmappable = owner->unmappable;
    struct ms_mapping *mapping;
    struct ms_rkey rkey;
    struct ms_view view;

    memcpy(&rkey, payload, sizeof rkey);
    if (ms_home && ms_ipc_open(owner, &rkey, ms_home, &view, &mapping)) {
        envelope.kind = GRANT;
        envelope.bytes = (uintptr_t)view.at;
        envelope.context = (uintptr_t)mapping;
    }
    owner->unmappable = was_unmappable; /* the owner may have freed that memory since it asked */
    tell(owner, envelope, NULL);
}

bool ms_registration_deliver(const struct ms_envelope *envelope, const void *payload)
{
    if (envelope->kind == ASK) {
        answer(envelope, payload);
    } else if (envelope->kind == END) {
        ms_ipc_release((struct ms_mapping *)(uintptr_t)envelope->context);
    } else if (envelope->kind == GRANT) {
        struct registration *registration = by_number[envelope->to];
        registration->mapping = envelope->context;
        registration->state = GRANTED;
        ms_registration_table[registration->number] = envelope->bytes - registration->rkey.base + 1;
    } else {
        by_number[envelope->to]->refused_at = ms_now_ns();
        by_number[envelope->to]->state = envelope->kind == REFUSE ? REFUSED : UNASKED;
    }
    return true;
}

void ms_registration_close(void)
{
    ms_map_clear(&by_key, free);
    memset(by_number, 0, sizeof by_number);
    ms_home = NULL;
}
