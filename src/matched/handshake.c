/* The steps of a handshake, which are taken as its messages come. */
#include "config.h"

#include "matched/handshake.h"

#include "coll/collective.h"
#include "engine/legacy.h"
#include "matched/prequest.h"
#include "matched/proxy.h"
#include "p2p/transfer.h"
#include "util/log.h"
#include "util/memory.h"

/* Each is mixed with the communicator's context. A pair's has the sender's number too. */
enum context {
    OF_SENDS = 1,
    OF_PARTITIONED_SENDS,
    OF_COLLECTIVES,
    TO_RECEIVER,
    TO_SENDER,
    CONTEXTS
};

struct offer {
    uint64_t number; /* of a send, among the process's */
    uint64_t bytes;  /* that it sends, or has room for */
    int32_t partitions;
    uint32_t inbox_offset;
    bool is_synchronous;
    bool needs_mpi;      /* kernels cannot copy its partitions */
    struct ms_rkey rkey; /* with an id if it could take the direct route */
};

struct handshake {
    struct ms_matched *matched;
    void (*next)(struct handshake *handshake); /* once the messages are through; NULL at the end */
    struct ms_task *messages[2 * MS_CHANNEL_RANKS];
    int message_count;
    int source, tag; /* of the first of the last messages */
    struct offer own, offers[MS_CHANNEL_RANKS];
    bool vote, votes[MS_CHANNEL_RANKS];
};

static uint64_t context_of(const struct ms_matched *matched, enum context which, uint64_t number)
{
    return ms_mix(~matched->task->comm->context, number * CONTEXTS + which);
}

static void post(struct handshake *handshake, bool sends, struct ms_pattern pattern, int rank,
                 void *buffer, size_t bytes)
{
    pattern.source = rank;
    handshake->messages[handshake->message_count++] =
        ms_matched_post(handshake->matched, sends, pattern, buffer, bytes);
}

/* ---- The vote ---- */

/* The task gets the context that the handshake has left free. */
static void take_general_route(struct ms_matched *matched)
{
    if (matched->kind == MS_MATCHED_COLLECTIVE || !matched->peer_count)
        return;

    struct ms_pattern *pattern = &ms_transfer_of(matched->task)->spec.pattern;
    *pattern = matched->kind == MS_MATCHED_SEND ? matched->outgoing : matched->incoming;
    pattern->source = matched->peers->rank;
}

static void await_closing(struct ms_matched *matched)
{
    for (struct ms_matched_peer *peer = matched->peers; peer < matched->peers + matched->peer_count;
         peer++) {
        struct ms_pattern pattern = matched->incoming;

        pattern.source = peer->rank;
        peer->closing = ms_matched_post(matched, false, pattern, NULL, 0);
    }
}

static enum ms_matched_route choose_route(const struct handshake *handshake)
{
    bool is_direct = handshake->vote;

    for (int i = 0; i < handshake->matched->peer_count; i++)
        is_direct = is_direct && handshake->votes[i];
    if (is_direct)
        return MS_MATCHED_DIRECT;
    if (!handshake->matched->partitions)
        return MS_MATCHED_GENERAL;
    return handshake->own.needs_mpi || handshake->offers->needs_mpi ? MS_MATCHED_STAGED
                                                                    : MS_MATCHED_PROXIED;
}

static void count_votes(struct handshake *handshake)
{
    static const char *const names[] = {"general", "direct", "proxied", "staged"};
    struct ms_matched *matched = handshake->matched;

    matched->route = choose_route(handshake);
    ms_trace("%s: matched, on the %s route", matched->task->name, names[matched->route]);
    if (matched->route == MS_MATCHED_DIRECT) {
        await_closing(matched);
    } else {
        ms_prequest_close(matched);
        take_general_route(matched);
    }
    if (matched->route == MS_MATCHED_PROXIED) /* on which the peer now counts */
        ms_must(ms_matched_proxy_open(matched));
    if (ms_matched_is_run_by_kernels(matched))
        ms_matched_enlist(matched);
}

/* A peer may write to our block as soon as it has our vote. */
static bool connect(struct handshake *handshake)
{
    struct ms_matched *matched = handshake->matched;
    bool is_connected = matched->on_device;

    for (int i = 0; i < matched->peer_count && is_connected; i++)
        is_connected = ms_prequest_connect(matched, i, &handshake->offers[i].rkey,
                                           handshake->offers[i].inbox_offset);
    matched->route = MS_MATCHED_DIRECT;
    is_connected = is_connected && !ms_prequest_upload(matched);
    ms_error_forget();
    return is_connected;
}

static void vote(struct handshake *handshake)
{
    const struct ms_matched *matched = handshake->matched;

    handshake->vote = connect(handshake);
    for (int i = 0; i < matched->peer_count; i++) {
        const int rank = matched->peers[i].rank;
        post(handshake, false, matched->incoming, rank, &handshake->votes[i], sizeof(bool));
        post(handshake, true, matched->outgoing, rank, &handshake->vote, sizeof(bool));
    }
    handshake->next = count_votes;
}

/* ---- Offers ---- */

static void make_offer(struct handshake *handshake, bool may_be_direct, int sent_partitions)
{
    struct ms_matched *matched = handshake->matched;
    struct offer *own = &handshake->own;

    own->partitions = matched->partitions;
    own->is_synchronous = matched->is_synchronous;
    own->needs_mpi =
        matched->partitions && (ms_prequest_check(matched) || !matched->device->has_kernels);
    if (may_be_direct && ms_prequest_may_be_direct(matched) &&
        !ms_prequest_open_direct(matched, sent_partitions)) {
        ms_rkey_of_block(matched->on_device, &own->rkey);
        own->inbox_offset = (uint32_t)(matched->prequest.inbox - (uintptr_t)matched->on_device->at);
    }
    ms_error_forget();
}

/* Both sides of a pair come to the same answer. */
static int compare_lengths(const struct ms_matched *matched, uint64_t sent, uint64_t room)
{
    if (sent <= room && (!matched->partitions || sent == room))
        return MPI_SUCCESS;
    return ms_fail(
        sent > room ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT,
        "the send of tag %d has %zu bytes, but the receive that matches it has %zu; give "
        "the two the same count",
        matched->tag, (size_t)sent, (size_t)room);
}

static void vote_if_lengths_fit(struct handshake *handshake)
{
    struct ms_matched *matched = handshake->matched;
    const bool sends = matched->kind == MS_MATCHED_SEND;
    const uint64_t own = handshake->own.bytes;
    const uint64_t other = handshake->offers->bytes;

    ms_error_keep(&matched->error,
                  compare_lengths(matched, sends ? own : other, sends ? other : own));
    if (!matched->error.code)
        vote(handshake);
}

static void join_pair(struct ms_matched *matched, int rank, uint64_t number)
{
    const struct ms_pattern forth = {context_of(matched, TO_RECEIVER, number), .tag = matched->tag};
    const struct ms_pattern back = {context_of(matched, TO_SENDER, number), .tag = matched->tag};

    matched->peers[matched->peer_count++].rank = rank;
    matched->outgoing = matched->kind == MS_MATCHED_SEND ? forth : back;
    matched->incoming = matched->kind == MS_MATCHED_SEND ? back : forth;
}

static bool is_neighbour(const struct ms_matched *matched, int rank)
{
    return ms_group_peer(matched->task->comm->group, rank).endpoint->inbox;
}

static struct ms_pattern pattern_of_offers(const struct ms_matched *matched)
{
    return (struct ms_pattern){
        context_of(matched, matched->partitions ? OF_PARTITIONED_SENDS : OF_SENDS, 0),
        .tag = matched->tag};
}

static void begin_send(struct handshake *handshake, int rank)
{
    static _Atomic uint64_t sends;
    struct ms_matched *matched = handshake->matched;

    join_pair(matched, rank, handshake->own.number = ++sends);
    make_offer(handshake, is_neighbour(matched, rank), matched->partitions);
    post(handshake, false, matched->incoming, rank, handshake->offers, sizeof(struct offer));
    post(handshake, true, pattern_of_offers(matched), rank, &handshake->own, sizeof(struct offer));
    handshake->next = vote_if_lengths_fit;
}

static void answer(struct handshake *handshake)
{
    struct ms_matched *matched = handshake->matched;
    const struct offer *offer = handshake->offers;
    const int rank = handshake->source;

    matched->tag = handshake->tag;
    matched->bytes = MS_MIN(offer->bytes, matched->bytes);
    matched->is_synchronous = offer->is_synchronous;
    join_pair(matched, rank, offer->number);
    make_offer(handshake, offer->rkey.id, offer->partitions);
    post(handshake, true, matched->outgoing, rank, &handshake->own, sizeof(struct offer));
    handshake->next = vote_if_lengths_fit;
}

static void begin_receive(struct handshake *handshake, int rank)
{
    post(handshake, false, pattern_of_offers(handshake->matched), rank, handshake->offers,
         sizeof(struct offer));
    handshake->next = answer;
}

/* It has no peer, and does nothing. */
static void begin_with_null(struct handshake *handshake)
{
    handshake->matched->tag = MPI_ANY_TAG;
    make_offer(handshake, true, 0);
    vote(handshake);
}

static void vote_if_lengths_agree(struct handshake *handshake)
{
    struct ms_matched *matched = handshake->matched;

    for (int i = 0; i < matched->peer_count; i++)
        if (handshake->offers[i].bytes != matched->bytes)
            ms_error_keep(&matched->error,
                          ms_fail(MPI_ERR_COUNT, "%s has %zu bytes here, but %zu on rank %d",
                                  matched->task->name, matched->bytes,
                                  (size_t)handshake->offers[i].bytes, matched->peers[i].rank));
    if (!matched->error.code)
        vote(handshake);
}

/* It was matched when it was made. All ranks know whether the direct route is worth a word. */
static void begin_collective(struct handshake *handshake)
{
    struct ms_matched *matched = handshake->matched;
    const struct ms_group *group = matched->task->comm->group;
    const struct ms_plan *plan = ms_collective_of(matched->task)->plan;

    if ((plan->verb != MS_ALLREDUCE && plan->verb != MS_BARRIER) || group->node_count > 1 ||
        group->size > MS_CHANNEL_RANKS)
        return;
    matched->outgoing = matched->incoming =
        (struct ms_pattern){context_of(matched, OF_COLLECTIVES, 0), .tag = plan->tag};
    for (int rank = 0; rank < group->size; rank++)
        if (rank != group->rank)
            matched->peers[matched->peer_count++].rank = rank;
    make_offer(handshake, true, 0);
    for (int i = 0; i < matched->peer_count; i++) {
        const int rank = matched->peers[i].rank;
        post(handshake, false, matched->incoming, rank, &handshake->offers[i],
             sizeof(struct offer));
        post(handshake, true, matched->outgoing, rank, &handshake->own, sizeof(struct offer));
    }
    handshake->next = vote_if_lengths_agree;
}

static void begin(struct handshake *handshake)
{
    const struct ms_matched *matched = handshake->matched;

    handshake->own.bytes = matched->bytes;
    if (matched->kind == MS_MATCHED_COLLECTIVE) {
        begin_collective(handshake);
        return;
    }

    const int rank = ms_transfer_of(matched->task)->spec.pattern.source;
    if (rank == MPI_PROC_NULL)
        begin_with_null(handshake);
    else
        (matched->kind == MS_MATCHED_SEND ? begin_send : begin_receive)(handshake, rank);
}

/* ---- All of them ---- */

/* False if it has to wait. */
static bool take_step(struct handshake *handshake)
{
    void (*step)(struct handshake *) = handshake->next;

    for (int i = 0; i < handshake->message_count; i++)
        if (!ms_task_is_done(handshake->messages[i]))
            return false;
    for (; handshake->message_count; handshake->message_count--) {
        struct ms_task *message = handshake->messages[handshake->message_count - 1];
        handshake->source = message->source;
        handshake->tag = message->tag;
        ms_task_release(message);
    }
    handshake->next = NULL;
    step(handshake);
    return true;
}

int ms_handshake_all(struct ms_matched *const *sides, size_t count)
{
    struct handshake *handshakes = ms_calloc(count, sizeof *handshakes);
    struct ms_legacy_backoff waiting = {0};

    if (!handshakes)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to match %zu requests", count);
    ms_engine_await_trials();
    for (size_t i = 0; i < count; i++) {
        handshakes[i].matched = sides[i];
        begin(&handshakes[i]);
    }

    for (size_t first = 0; first < count;) {
        enum ms_activity activity = ms_engine_try_pass();

        for (size_t i = first; i < count; i++)
            while (handshakes[i].next && take_step(&handshakes[i]))
                activity = MS_WORKED;
        while (first < count && !handshakes[first].next)
            first++;
        if (first < count)
            ms_legacy_pause(handshakes[first].messages, (size_t)handshakes[first].message_count,
                            activity, &waiting);
    }
    free(handshakes);
    return MPI_SUCCESS;
}
