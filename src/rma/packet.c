/* Sends, receives and serves packets. */
#include "config.h"

#include "rma/packet.h"

#include "util/memory.h"
#include "util/runtime.h"

enum {
    TAG = MS_CONTROL_TAG + 1,
    AT_ONCE = 64,
    GRACE_NS = 20000000 /* that the agent gives an enqueued MPI_Win_wait to arrive */
};

_Static_assert(offsetof(struct ms_packet, body) ==
                   offsetof(struct ms_packet, head) + sizeof(struct ms_packet_head),
               "the head and the body are one message");

static struct ms_packet *first_of(const struct ms_list *list)
{
    return list->first ? MS_CONTAINER(list->first, struct ms_packet, link) : NULL;
}

static void drop_first(struct ms_list *list)
{
    list->first = list->first->next;
    *(list->first ? &list->first->prev : &list->last) = NULL;
}

static void must(int code)
{
    ms_must(ms_error_from_mpi(code, "carrying a one-sided operation"));
}

struct ms_packet *ms_packet_new(int peer, struct ms_packet_head head, size_t body)
{
    struct ms_packet *packet = ms_malloc(sizeof *packet + body);

    if (!packet)
        ms_error_abort(
            ms_fail(MPI_ERR_NO_MEM, "no host memory for %zu bytes of a one-sided operation", body));
    *packet = (struct ms_packet){.peer = peer, .size = sizeof head + body, .head = head};
    return packet;
}

static void destroy(struct ms_packet *packet)
{
    ms_reducer_close(&packet->reducer);
    free(packet->answer);
    free(packet);
}

void ms_packet_send(struct ms_rma *rma, struct ms_packet *packet)
{
    enum ms_packet_kind kind = packet->head.kind;

    /* Whatever is not answered leaves the peer to be flushed, so none is lost with the window. */
    if (kind == MS_PACKET_ACCESS || kind == MS_PACKET_SIGNAL || kind == MS_PACKET_UNLOCK)
        rma->peers[packet->peer].dirty = true;
    must(PMPI_Isend(&packet->head, (int)packet->size, MPI_BYTE, packet->peer, TAG,
                    rma->fabric->comm, &packet->request));
    ms_list_append(&rma->leaving, &packet->link);
}

void ms_packet_tell(struct ms_rma *rma, int peer, enum ms_packet_kind kind, enum ms_epoch epoch,
                    int value)
{
    struct ms_packet_head head = {
        .kind = (uint8_t)kind, .epoch = (uint8_t)epoch, .value = (uint8_t)value};

    ms_packet_send(rma, ms_packet_new(peer, head, 0));
}

/* Takes the first packet of the list out of it, if the MPI is through with that one. */
static struct ms_packet *take_finished(struct ms_list *list)
{
    struct ms_packet *packet = first_of(list);
    int done = 0;

    if (packet)
        must(PMPI_Test(&packet->request, &done, MPI_STATUS_IGNORE));
    if (!done)
        return NULL;
    drop_first(list);
    return packet;
}

static bool receive(struct ms_rma *rma)
{
    MPI_Message message;
    MPI_Status status;
    int found = 0;
    int size = 0;

    must(PMPI_Improbe(MPI_ANY_SOURCE, TAG, rma->fabric->comm, &found, &message, &status));
    if (!found)
        return false;
    PMPI_Get_count(&status, MPI_BYTE, &size);
    struct ms_packet *packet = ms_packet_new(status.MPI_SOURCE, (struct ms_packet_head){0},
                                             (size_t)size - sizeof packet->head);
    must(PMPI_Imrecv(&packet->head, size, MPI_BYTE, &message, &packet->request));
    ms_list_append(&rma->arriving, &packet->link);
    return true;
}

static void sort(struct ms_rma *rma, struct ms_packet *packet)
{
    struct ms_board *board = rma->peers[rma->rank].board;
    const struct ms_packet_head *head = &packet->head;

    switch (head->kind) {
    case MS_PACKET_SIGNAL:
        board->signals[packet->peer][head->value]++;
        break;
    case MS_PACKET_GRANT:
        rma->peers[packet->peer].granted = true;
        break;
    case MS_PACKET_UNLOCK:
        ms_board_unlock(board, head->value);
        break;
    case MS_PACKET_LOCK:
        packet->ticket = ms_board_ask(board, head->value);
        ms_list_append(&rma->lockers, &packet->link);
        return;
    default:
        packet->since = ms_now_ns();
        rma->waiting_in[head->epoch]++;
        ms_list_append(&rma->waiting, &packet->link);
        return;
    }
    destroy(packet);
}

static bool pump(struct ms_rma *rma)
{
    const struct ms_board *board = rma->peers[rma->rank].board;
    struct ms_packet *packet;
    bool moved = false;

    for (; (packet = take_finished(&rma->leaving)); moved = true)
        destroy(packet);
    for (int i = 0; i < AT_ONCE && receive(rma); i++)
        moved = true;
    for (; (packet = take_finished(&rma->arriving)); moved = true)
        sort(rma, packet);
    for (; (packet = first_of(&rma->lockers)) &&
           ms_board_grants(board, packet->ticket, packet->head.value);
         moved = true) {
        drop_first(&rma->lockers);
        ms_packet_tell(rma, packet->peer, MS_PACKET_GRANT, MS_EPOCH_NONE, 0);
        destroy(packet);
    }
    return moved;
}

/* The origin has checked the range, unless the window is dynamic. */
static bool find_target(const struct ms_rma *rma, const struct ms_packet_head *head,
                        struct ms_view *target)
{
    if (!rma->dynamic) {
        *target = rma->win->memory.view;
        target->at += (int64_t)head->at;
        return true;
    }

    const struct ms_attachment *attachment = ms_rma_attachment(rma, head->low, head->span);
    if (attachment)
        *target = (struct ms_view){.at = (char *)(uintptr_t)head->at, .device = attachment->device};
    return attachment;
}

static void open_access(struct ms_rma *rma, struct ms_packet *packet)
{
    const struct ms_packet_head *head = &packet->head;
    struct ms_access *access = &packet->access;
    char *origin = packet->body + head->words * sizeof(int64_t);
    struct ms_view target;
    bool found = find_target(rma, head, &target);

    if (head->reads) {
        struct ms_packet_head reply = {
            .kind = MS_PACKET_FETCHED, .bytes = found ? head->bytes : 0, .fetch = head->fetch};
        packet->answer = ms_packet_new(packet->peer, reply, reply.bytes);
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
        .turnstile = head->atomic ? &rma->peers[rma->rank].board->turnstile : NULL};
    if (head->reduces) {
        ms_must(
            ms_reducer_open(PMPI_Op_f2c(head->op), PMPI_Type_f2c(head->type), &packet->reducer));
        access->reducer = &packet->reducer;
    }
}

static struct ms_fetch *fetch_of(const struct ms_packet *packet)
{
    return (struct ms_fetch *)(uintptr_t)packet->head.fetch;
}

static void open_packet(struct ms_rma *rma, struct ms_packet *packet)
{
    packet->opened = true;
    if (packet->head.kind == MS_PACKET_ACCESS)
        open_access(rma, packet);
    else if (packet->head.kind == MS_PACKET_FETCHED)
        packet->access = (struct ms_access){.target = fetch_of(packet)->result,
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
        ms_task_release(fetch_of(packet)->task);
        free(fetch_of(packet));
    } else if (packet->head.kind == MS_PACKET_FLUSH) {
        ms_packet_tell(rma, packet->peer, MS_PACKET_FLUSHED, MS_EPOCH_NONE, peer->refusing);
        peer->refusing = false;
    } else if (packet->head.kind == MS_PACKET_FLUSHED) {
        peer->flushed++;
        peer->was_refused = peer->was_refused || packet->head.value;
    }
    rma->waiting_in[packet->head.epoch]--;
    drop_first(&rma->waiting);
    destroy(packet);
}

/* A fence is sure to come, so what belongs to one is never urgent. MPI_Win_wait may come only after
 * the origin's MPI_Win_complete has returned. */
static bool is_urgent(const struct ms_rma *rma, const struct ms_packet *first)
{
    return rma->waiting_in[MS_EPOCH_LOCK] ||
           (rma->waiting_in[MS_EPOCH_START] &&
            (!ms_win_has_enqueued(rma->win) || ms_now_ns() - first->since > GRACE_NS));
}

/* A stream's copy kernel reaches only its own device. The agent gets what it cannot serve. */
static bool suits(struct ms_rma *rma, struct ms_packet *packet, const struct ms_gate *gate)
{
    const struct ms_device *device = packet->access.target.device;

    if (!gate->on_stream || !device || device == gate->copier.device)
        return true;
    rma->waiting_in[packet->head.epoch]--;
    rma->waiting_in[packet->head.epoch = MS_EPOCH_LOCK]++;
    return false;
}

bool ms_packets_serve(struct ms_rma *rma, struct ms_gate *gate, enum ms_packet_zeal zeal)
{
    bool moved = pump(rma);
    unsigned need;

    for (struct ms_packet *packet; (packet = first_of(&rma->waiting)); moved = true) {
        if (packet->access.phase
                ? rma->server != gate
                : zeal == MS_SERVE_BEGUN || (zeal == MS_SERVE_URGENT && !is_urgent(rma, packet)))
            break;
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

/* After the fence of MPI_Win_free, all that was sent has been received. Of a window that was never
 * freed, what the MPI still holds has to stay. */
void ms_packets_close(struct ms_rma *rma)
{
    MS_EACH(link, &rma->leaving) {
        struct ms_packet *packet = MS_CONTAINER(link, struct ms_packet, link);
        if (rma->win->handle != MPI_WIN_NULL)
            PMPI_Request_free(&packet->request);
        else if (!ms_runtime_wait(&packet->request, MPI_STATUS_IGNORE))
            destroy(packet);
    }
    MS_EACH(link, &rma->waiting)
        destroy(MS_CONTAINER(link, struct ms_packet, link));
    MS_EACH(link, &rma->lockers)
        destroy(MS_CONTAINER(link, struct ms_packet, link));
}
