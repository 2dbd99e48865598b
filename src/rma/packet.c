/* Sends, receives and serves packets. */
#include "config.h"

#include "rma/packet.h"

#include "datatype/half.h"
#include "rma/credit.h"
#include "util/memory.h"

enum {
    GRACE_NS = 20000000, /* that an enqueued MPI_Win_wait is given to arrive */
    LINGER_NS = 200000,  /* that a worker waits for one more urgent packet */
    STALL_NS = 20000000  /* after which the engine may rest between polls of a large body */
};

_Static_assert(offsetof(struct ms_packet, body) ==
                   offsetof(struct ms_packet, head) + sizeof(struct ms_packet_head),
               "the head and the body are one message");

static struct ms_list windows; /* that take packets */

static struct ms_packet *first_of(const struct ms_list *list)
{
    return list->first ? MS_CONTAINER(list->first, struct ms_packet, link) : NULL;
}

struct ms_packet *ms_packet_new(int peer, struct ms_packet_head head, size_t body_bytes)
{
    struct ms_packet *packet = ms_malloc(sizeof *packet + body_bytes);

    if (packet)
        *packet = (struct ms_packet){.peer = peer, .bulk.bytes = body_bytes, .head = head};
    return packet;
}

/* For those that a peer waits for. */
static struct ms_packet *make(int peer, struct ms_packet_head head, size_t body_bytes)
{
    struct ms_packet *packet = ms_packet_new(peer, head, body_bytes);

    if (!packet)
        ms_error_abort(ms_fail(
            MPI_ERR_NO_MEM, "no host memory for %zu bytes of a one-sided operation", body_bytes));
    return packet;
}

static void destroy(struct ms_packet *packet)
{
    ms_reducer_close(&packet->reducer);
    free(packet->answer);
    free(packet);
}

static void start_bulk(struct ms_rma *rma, struct ms_packet *packet, int tag, bool sending)
{
    packet->bulk.peer = ms_fabric_peer(rma->fabric, packet->peer);
    packet->bulk.at = packet->body;
    packet->bulk.chunk = ms_bulk_chunk(packet->bulk.bytes);
    packet->bulk.tag = tag;
    packet->bulk.sending = sending;
    ms_bulk_poll(&packet->bulk, packet->bulk.bytes);
    rma->bulk_started = ms_now_ns();
}

static bool is_in_transit(const struct ms_packet *packet)
{
    return packet && packet->bulk.finished < packet->bulk.ready;
}

static bool is_eager(size_t body_bytes)
{
    return sizeof(struct ms_packet_head) + body_bytes <= MS_EAGER_BYTES;
}

enum ms_column ms_packet_column(const struct ms_rma *rma, int rank, size_t body_bytes)
{
    struct ms_bulk bulk = {.peer = ms_fabric_peer(rma->fabric, rank)};
    bool is_shared = is_eager(body_bytes) ? !!bulk.peer.endpoint->inbox : ms_bulk_is_local(&bulk);

    return is_shared ? MS_BYTES_SHARED : MS_BYTES_MPI;
}

void ms_packet_send(struct ms_rma *rma, struct ms_packet *packet)
{
    const struct ms_packet_head *head = &packet->head;
    struct ms_peer peer = ms_fabric_peer(rma->fabric, packet->peer);
    bool eager = is_eager(packet->bulk.bytes);
    struct ms_envelope envelope = {
        .protocol = MS_PROTOCOL_RMA,
        .context = rma->fabric->id,
        .source = rma->rank,
        .tag = eager ? 0 : ms_fabric_next_tag(rma->fabric), /* the fabric is the window's alone */
        .bytes = packet->bulk.bytes,
        .payload_bytes = (uint16_t)(sizeof *head + (eager ? packet->bulk.bytes : 0))};

    /* Whatever nobody waits for leaves the peer to be flushed, so none is lost with the window. */
    if (head->kind == MS_PACKET_ACCESS || head->kind == MS_PACKET_UNLOCK ||
        (head->kind == MS_PACKET_SIGNAL &&
         (head->value == MS_POSTED || head->value == MS_COMPLETED)))
        rma->peers[packet->peer].dirty = true;
    ms_must(ms_peer_send(&peer, &envelope, ms_view_of_host(head)));
    if (eager) {
        destroy(packet);
        return;
    }
    start_bulk(rma, packet, envelope.tag, true);
    ms_list_append(&rma->leaving, &packet->link);
}

/* False if the packet is not one that only changes a control block. */
static bool apply(struct ms_control *control, int from, const struct ms_packet_head *head)
{
    if (head->kind == MS_PACKET_SIGNAL)
        control->signals[from][head->value]++;
    else if (head->kind == MS_PACKET_UNLOCK)
        control->locks_ended += ms_lock_weight(head->value);
    return head->kind == MS_PACKET_SIGNAL || head->kind == MS_PACKET_UNLOCK;
}

void ms_packet_tell(struct ms_rma *rma, int peer, enum ms_packet_kind kind, enum ms_epoch epoch,
                    int value)
{
    struct ms_packet_head head = {
        .kind = (uint8_t)kind, .epoch = (uint8_t)epoch, .value = (uint8_t)value};

    if (!rma->peers[peer].control || !apply(rma->peers[peer].control, rma->rank, &head))
        ms_packet_send(rma, make(peer, head, 0));
}

static void receive(struct ms_rma *rma, const struct ms_envelope *envelope, const char *payload)
{
    struct ms_control *control = rma->peers[rma->rank].control;
    struct ms_packet_head head;

    memcpy(&head, payload, sizeof head);
    if (apply(control, envelope->source, &head))
        return;

    struct ms_packet *packet = make(envelope->source, head, envelope->bytes);
    if (head.kind == MS_PACKET_LOCK) {
        packet->ticket = ms_control_ask(control, head.value);
        ms_list_append(&rma->lock_queue, &packet->link);
        return;
    }
    if (envelope->tag)
        start_bulk(rma, packet, envelope->tag, false);
    else
        memcpy(packet->body, payload + sizeof head, envelope->bytes);
    packet->since = ms_now_ns();
    rma->waiting_in[head.epoch]++;
    ms_list_append(&rma->waiting, &packet->link);
    ms_credit_hear(rma, packet);
}

/* Only MPI_Finalize closes a window to which packets may still come. */
bool ms_packet_deliver(const struct ms_envelope *envelope, const void *payload)
{
    MS_EACH(link, &windows)
        if (MS_CONTAINER(link, struct ms_rma, link)->fabric->id == envelope->context)
            receive(MS_CONTAINER(link, struct ms_rma, link), envelope, payload);
    return true;
}

/* Does what needs no gate: frees the packets that have left, and grants credit and locks. True if
 * it granted a lock. */
static bool advance(struct ms_rma *rma)
{
    const struct ms_control *control = rma->peers[rma->rank].control;
    struct ms_packet *packet;
    bool granted = false;

    while ((packet = first_of(&rma->leaving)) && !is_in_transit(packet)) {
        ms_list_remove(&rma->leaving, &packet->link);
        destroy(packet);
        rma->bulk_started = ms_now_ns();
    }
    ms_credit_lend(rma);
    for (; (packet = first_of(&rma->lock_queue)) &&
           ms_control_grants(control, packet->ticket, packet->head.value);
         granted = true) {
        ms_list_remove(&rma->lock_queue, &packet->link);
        ms_packet_tell(rma, packet->peer, MS_PACKET_SIGNAL, MS_EPOCH_NONE, MS_GRANTED);
        destroy(packet);
    }
    return granted;
}

/* The origin has checked the range, unless the window is dynamic. */
static bool find_target(const struct ms_rma *rma, const struct ms_packet_head *head,
                        struct ms_view *target)
{
    if (!rma->dynamic) {
        *target = rma->win->memory.view;
        target->pinned = NULL; /* the program may have unpinned it */
        target->at += (int64_t)head->at;
        return true;
    }

    const struct ms_attachment *attachment = ms_rma_attachment(rma, head->low, head->span);
    if (attachment)
        *target = (struct ms_view){.at = (char *)(uintptr_t)head->at, .device = attachment->device};
    return attachment;
}

#ifndef MS_HAVE_TOINT /* of MPI 5, whose ABI has no Fortran handles */
#define PMPI_Op_toint PMPI_Op_c2f
#define PMPI_Op_fromint PMPI_Op_f2c
#define PMPI_Type_toint PMPI_Type_c2f
#define PMPI_Type_fromint PMPI_Type_f2c
#endif

/* A half goes as the complement of its number. */
void ms_packet_name_reduction(struct ms_packet_head *head, MPI_Op op, MPI_Datatype type)
{
    head->op = PMPI_Op_toint(op);
    head->type = ms_type_is_half(type) ? ~(int)ms_half_of(type) : PMPI_Type_toint(type);
}

static void open_reducer(struct ms_rma_step *step)
{
    struct ms_packet *packet = MS_CONTAINER(step, struct ms_packet, access.step);
    unsigned half = ~(unsigned)packet->head.type;
    MPI_Datatype type =
        half < MS_HALVES ? ms_halves[half].handle : PMPI_Type_fromint(packet->head.type);

    ms_must(ms_reducer_open(PMPI_Op_fromint(packet->head.op), type, &packet->reducer));
}

static void open_access(struct ms_rma *rma, struct ms_packet *packet)
{
    const struct ms_packet_head *head = &packet->head;
    struct ms_access *access = &packet->access;
    char *origin = packet->body + head->words * sizeof(int64_t);
    struct ms_view target = {0};
    bool found = find_target(rma, head, &target);

    if (head->reads) {
        struct ms_packet_head reply = {.kind = MS_PACKET_FETCHED,
                                       .skip = head->skip,
                                       .bytes = found ? head->bytes : 0,
                                       .fetch = head->fetch};
        packet->answer = make(packet->peer, reply, reply.bytes);
    }
    if (!found) {
        rma->peers[packet->peer].refusing = true;
        return;
    }

    packet->layout.words = (int64_t *)(void *)packet->body;
    target.layout = head->words ? &packet->layout : NULL;
    *access = (struct ms_access){
        .target = ms_view_from(target, head->skip),
        .origin = ms_view_of_host(origin),
        .compare = ms_view_of_host(head->compares ? origin + head->bytes : NULL),
        .result = ms_view_of_host(head->reads ? packet->answer->body : NULL),
        .bytes = head->bytes,
        .reads = head->reads,
        .writes = head->writes,
        .compares = head->compares,
        .by_runs = target.device,
        .reducer = head->reduces ? &packet->reducer : NULL,
        .accumulate_lock = head->atomic ? &rma->peers[rma->rank].control->accumulate_lock : NULL};
    if (head->reduces)
        ms_rma_step_start(&access->step, open_reducer, head->mpi_reduces);
}

static void open_packet(struct ms_rma *rma, struct ms_packet *packet)
{
    packet->opened = true;
    if (packet->head.kind == MS_PACKET_ACCESS)
        open_access(rma, packet);
    else if (packet->head.kind == MS_PACKET_FETCHED)
        packet->access = (struct ms_access){
            .target = ms_view_from(packet->head.fetch->result, packet->head.skip),
            .origin = ms_view_of_host(packet->body),
            .bytes = packet->head.bytes,
            .writes = true};
}

static void conclude(struct ms_rma *rma, struct ms_packet *packet)
{
    struct ms_rma_peer *peer = &rma->peers[packet->peer];

    if (packet->answer) {
        ms_packet_send(rma, packet->answer);
        packet->answer = NULL;
    } else if (packet->head.kind == MS_PACKET_FETCHED) {
        peer->fetches--;
        ms_task_release(packet->head.fetch->task);
    } else if (packet->head.kind == MS_PACKET_FLUSH) {
        ms_packet_tell(rma, packet->peer, MS_PACKET_FLUSHED, MS_EPOCH_NONE, peer->refusing);
        peer->refusing = false;
    } else if (packet->head.kind == MS_PACKET_FLUSHED) {
        peer->flushed++;
        peer->was_refused = peer->was_refused || packet->head.value;
    }
    ms_credit_settle(rma, packet);
    rma->waiting_in[packet->head.epoch]--;
    ms_list_remove(&rma->waiting, &packet->link);
    destroy(packet);
}

/* A fence is sure to come, so what belongs to one is urgent only if it keeps an origin from credit,
 * and no worker can be stuck. MPI_Win_wait may come only after the origin's MPI_Win_complete has
 * returned. */
static bool is_urgent(const struct ms_rma *rma, const struct ms_packet *first)
{
    return rma->waiting_in[MS_EPOCH_LOCK] || (rma->creditors.first && !ms_engine.ever_enqueued) ||
           (rma->waiting_in[MS_EPOCH_START] &&
            (!ms_win_has_enqueued(rma->win) || ms_now_ns() - first->since > GRACE_NS));
}

/* A stream's copy kernel reaches only its own device. A worker gets what it cannot serve. */
static bool suits(struct ms_rma *rma, struct ms_packet *packet, const struct ms_gate *gate)
{
    const struct ms_device *device = packet->access.target.device;

    if (!ms_gate_is_on_stream(gate) || !device || device == gate->copier.device)
        return true;
    rma->waiting_in[packet->head.epoch]--;
    rma->waiting_in[packet->head.epoch = MS_EPOCH_LOCK]++;
    return false;
}

/* Whether the first packet can be begun. */
static bool is_due(const struct ms_rma *rma, enum ms_packet_scope scope)
{
    const struct ms_packet *first = first_of(&rma->waiting);

    return first && !is_in_transit(first) && !first->access.phase &&
           (scope == MS_SERVE_ALL || (scope == MS_SERVE_URGENT && is_urgent(rma, first)));
}

bool ms_packets_serve(struct ms_rma *rma, struct ms_gate *gate, enum ms_packet_scope scope)
{
    bool moved = advance(rma);
    unsigned need;

    for (; ms_packets_hold(rma, gate) || is_due(rma, scope); moved = true) {
        struct ms_packet *packet = first_of(&rma->waiting);
        if (!packet->opened)
            open_packet(rma, packet);
        if (!suits(rma, packet, gate))
            break;
        rma->server = gate;
        if (packet->access.bytes && !ms_access_serve(&packet->access, gate, &need))
            break;
        conclude(rma, packet);
    }
    return moved;
}

bool ms_packets_hold(const struct ms_rma *rma, const struct ms_gate *gate)
{
    const struct ms_packet *packet = first_of(&rma->waiting);

    return packet && packet->access.phase && rma->server == gate;
}

unsigned ms_packets_need(const struct ms_rma *rma, const struct ms_gate *gate, bool waits)
{
    if (ms_packets_hold(rma, gate) && ms_copier_is_empty(&gate->copier))
        return MS_NEED_ANSWER | MS_NEED_COPIES; /* from the worker that has the packet */
    return waits || ms_packets_hold(rma, gate) ? MS_NEED_COPIES | MS_NEED_HASTE : 0;
}

/* On a worker, which leaves no packet half done. */
static void serve_urgent(struct ms_task *task)
{
    struct ms_rma *rma = MS_CONTAINER(task, struct ms_rma, progress);
    struct ms_gate gate = {.goal = MS_GOAL_COMPLETE};
    struct ms_backoff backoff = {0};
    bool busy = true;

    while (busy || !backoff.since || ms_now_ns() - backoff.since < LINGER_NS) {
        ms_engine_lock();
        ms_engine_pass();
        busy = ms_packets_serve(rma, &gate, MS_SERVE_URGENT) || ms_packets_hold(rma, &gate);
        ms_engine_unlock();
        if (busy)
            backoff = (struct ms_backoff){0};
        if (ms_copier_is_empty(&gate.copier))
            ms_backoff_pause_helper(&backoff);
        else
            ms_must(ms_copier_run(&gate.copier, NULL));
    }
    ms_copier_destroy(&gate.copier);
}

/* Accesses are about to follow a lock that has been granted. */
static bool poll_packets(struct ms_task *task)
{
    struct ms_rma *rma = MS_CONTAINER(task, struct ms_rma, progress);

    if (advance(rma) || is_due(rma, MS_SERVE_URGENT))
        ms_task_offload(task, serve_urgent);
    return (rma->leaving.first || is_in_transit(first_of(&rma->waiting))) &&
           ms_now_ns() - rma->bulk_started < STALL_NS;
}

void ms_packets_open(struct ms_rma *rma)
{
    static const struct ms_task_ops progress_ops = {.poll = poll_packets};

    rma->progress = (struct ms_task){.ops = &progress_ops, .refs = 1};
    ms_engine_lock();
    ms_list_append(&windows, &rma->link);
    ms_engine_watch(&rma->progress);
    ms_engine_unlock();
}

/* After the fence of MPI_Win_free, all that was sent has been received. Of a window that was never
 * freed, what the MPI still holds has to stay. */
void ms_packets_close(struct ms_rma *rma)
{
    struct ms_backoff backoff = {0};

    ms_engine_lock();
    ms_list_remove(&windows, &rma->link);
    while (rma->progress.offloaded || (rma->leaving.first && rma->win->handle == MPI_WIN_NULL)) {
        ms_engine_unlock();
        ms_backoff_pause(&backoff);
        ms_engine_lock();
        advance(rma);
    }
    ms_engine_unwatch(&rma->progress);
    MS_EACH(link, &rma->waiting)
        ms_credit_repay(MS_CONTAINER(link, struct ms_packet, link));
    ms_engine_unlock();
    MS_EACH(link, &rma->waiting)
        if (!is_in_transit(MS_CONTAINER(link, struct ms_packet, link)))
            destroy(MS_CONTAINER(link, struct ms_packet, link));
    MS_EACH(link, &rma->lock_queue)
        destroy(MS_CONTAINER(link, struct ms_packet, link));
}
