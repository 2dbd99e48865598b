/* The operations of a direct window: an access to mapped memory, or packets to the target. */
#include "config.h"

#include <stdio.h>

#include "datatype/half.h"
#include "rma/credit.h"
#include "rma/packet.h"
#include "transport/obstacle.h"
#include "util/memory.h"
#include "util/summary.h"

enum {
    PACKET_BYTES = 4 << 20,
    EARLY_BYTES = 16 << 10 /* so few are copied by one block, without a word from the host */
};

enum buffer {
    ORIGIN,
    COMPARE,
    RESULT,
    TARGET,
    BUFFERS
};

struct operation {
    struct ms_task task;
    int rank;
    struct ms_buffer buffers[BUFFERS];
    struct ms_reducer reducer;
    size_t grain; /* bytes that one packet has to keep together */
    struct ms_packet_head head;
    struct ms_access access;
    bool mapped, early, filling, lacks_memory;
    struct ms_list packets; /* that are being filled, or wait for credit */
    struct ms_fetch fetch;
};

static struct operation *operation_of(const struct ms_task *task)
{
    return MS_CONTAINER(task, struct operation, task);
}

static bool can_go_early(const struct ms_access *access, const struct ms_place *place)
{
    const struct ms_view *local = access->writes ? &access->origin : &access->result;

    return place && !access->accumulate_lock && !access->by_runs && access->bytes <= EARLY_BYTES &&
           access->target.device == place->device && local->device == place->device;
}

static int prepare(struct ms_task *task, const struct ms_place *place)
{
    struct operation *op = operation_of(task);
    const struct ms_access *access = &op->access;
    const struct ms_view *local = access->writes ? &access->origin : &access->result;
    int err = MPI_SUCCESS;

    for (int i = 0; i < BUFFERS && !err; i++)
        err = ms_buffer_prepare(&op->buffers[i], place);
    if (!err && op->mapped)
        err = ms_access_reserve(&op->access);
    op->early = op->mapped && can_go_early(access, place);
    if (!err && op->early) {
        task->estimate.instant = true;
        return MPI_SUCCESS;
    }

    bool on_device = op->mapped && local->device && access->target.device;
    bool laid = local->layout || access->target.layout;
    task->estimate.wait_launches = op->mapped ? ms_access_launches(access) : 1U + access->writes;
    task->estimate.reduces = op->mapped && ms_access_reduces(access);
    task->estimate.bytes = access->bytes;
    if (task->device)
        task->estimate.blocks =
            ms_copier_blocks(task->device, access->bytes * (laid ? 8 : 1), !on_device);
    return err;
}

static int pack(struct ms_task *task, struct ms_copier *early)
{
    const struct ms_access *access = &operation_of(task)->access;
    struct ms_copy copy = {.to = access->writes ? access->target : access->result,
                           .from = access->writes ? access->origin : access->target,
                           .bytes = access->bytes};

    return operation_of(task)->early ? ms_copier_add(early, &copy) : MPI_SUCCESS;
}

static void count_access(const struct operation *op)
{
    const struct ms_access *access = &op->access;
    size_t crossings = 0; /* between a device and the host */

    if (ms_access_computes_on_host(access))
        for (int i = 0; i < BUFFERS; i++)
            crossings += op->buffers[i].view.device ? 1U + (i == TARGET) : 0;
    ms_summary_add(op->task.name, MS_BYTES_MAPPED,
                   (size_t)(access->reads + access->writes) * access->bytes);
    ms_summary_add(op->task.name, MS_BYTES_STAGED, crossings * access->bytes);
}

/* The origin also counts what the target sends back. */
static void count_packets(const struct operation *op)
{
    const struct ms_access *access = &op->access;
    const struct ms_rma *rma = ms_win_of(&op->task)->rma;
    size_t sent = (size_t)(access->writes + access->compares) * access->bytes;
    size_t fetched = access->reads ? access->bytes : 0;
    size_t layout_bytes = op->head.words * sizeof(int64_t);

    ms_summary_add(op->task.name, ms_packet_column(rma, op->rank, layout_bytes + sent), sent);
    ms_summary_add(op->task.name, ms_packet_column(rma, op->rank, fetched), fetched);
}

static void start(struct ms_task *task)
{
    struct operation *op = operation_of(task);

    if (ms_win_task_is_stale(task))
        return;
    for (int i = 0; i < BUFFERS; i++)
        ms_buffer_prepared(&op->buffers[i]);
    if (ms_settings.summary.value)
        (op->mapped ? count_access : count_packets)(op);
    op->filling = false;
    if (op->early)
        ms_task_complete(task);
}

static void fill_packets(struct ms_rma_step *step)
{
    struct operation *op = MS_CONTAINER(step, struct operation, access.step);
    const struct ms_access *access = &op->access;
    struct ms_packet_head head = op->head;
    size_t layout_bytes = head.words * sizeof(int64_t);

    for (; head.skip < access->bytes; head.skip += head.bytes) {
        head.bytes = MS_MIN(access->bytes - head.skip, PACKET_BYTES / op->grain * op->grain);

        size_t data = (size_t)(access->writes + access->compares) * head.bytes;
        struct ms_packet *packet = ms_packet_new(op->rank, head, layout_bytes + data);
        if ((op->lacks_memory = !packet))
            return;

        char *origin = packet->body + layout_bytes;
        if (layout_bytes)
            memcpy(packet->body, access->target.layout->words, layout_bytes);
        if (access->writes)
            ms_rma_step_copy(step, ms_view_of_host(origin), ms_view_from(access->origin, head.skip),
                             head.bytes);
        if (access->compares)
            ms_rma_step_copy(step, ms_view_of_host(origin + head.bytes), access->compare,
                             head.bytes);
        ms_list_append(&op->packets, &packet->link);
    }
}

static void note_obstacle(const struct operation *op)
{
    const struct ms_access *access = &op->access;
    struct ms_device *device = access->writes ? access->origin.device : access->result.device;
    struct ms_peer target = ms_fabric_peer(ms_win_of(&op->task)->rma->fabric, op->rank);

    if (device && !ms_endpoint_can_map(target.endpoint, device))
        ms_obstacle_note(target.endpoint, device, access->bytes);
}

/* While it waits for credit, it serves packets as a synchronization call does: the target may be
 * waiting for ours. */
static unsigned send_on_credit(struct operation *op, struct ms_rma *rma, struct ms_gate *gate)
{
    MS_EACH(link, &op->packets) {
        struct ms_packet *packet = MS_CONTAINER(link, struct ms_packet, link);

        if (!ms_credit_charge(rma, packet))
            break;
        op->task.refs += op->access.reads;
        rma->peers[op->rank].fetches += op->access.reads;
        ms_list_remove(&op->packets, link);
        ms_packet_send(rma, packet);
    }
    if (!op->packets.first && !ms_packets_hold(rma, gate))
        return 0;
    ms_engine.worked |=
        ms_packets_serve(rma, gate, op->packets.first ? MS_SERVE_ALL : MS_SERVE_BEGUN);
    return ms_packets_need(rma, gate, op->packets.first);
}

static bool send_packets(struct operation *op, struct ms_gate *gate, unsigned *need)
{
    struct ms_rma *rma = ms_win_of(&op->task)->rma;
    struct ms_access *access = &op->access;
    struct ms_peer peer = ms_fabric_peer(rma->fabric, op->rank);
    size_t on_host = op->head.words * sizeof(int64_t) +
                     (access->writes && !access->origin.device ? access->bytes : 0);

    if (!op->filling && ms_peer_is_congested(&peer)) {
        *need = MS_NEED_COPIES;
        return false;
    }
    if (!op->filling) {
        note_obstacle(op);
        ms_rma_step_start(&access->step, fill_packets, on_host > MS_EAGER_BYTES);
    }
    op->filling = true;
    if ((*need = ms_rma_step_serve(&access->step, gate)))
        return false;
    if (op->lacks_memory) {
        MS_EACH(link, &op->packets)
            free(MS_CONTAINER(link, struct ms_packet, link));
        op->packets = (struct ms_list){0};
        ms_error_keep(&op->task.error,
                      ms_fail(MPI_ERR_NO_MEM, "no host memory to send %zu bytes", access->bytes));
    }
    return !(*need = send_on_credit(op, rma, gate));
}

static unsigned serve(struct ms_task *task, struct ms_gate *gate)
{
    struct operation *op = operation_of(task);
    unsigned need;

    if (op->mapped ? ms_access_serve(&op->access, gate, &need) : send_packets(op, gate, &need))
        ms_task_complete(task);
    return need;
}

static void describe(const struct ms_task *task, char *text, size_t room)
{
    snprintf(text, room,
             operation_of(task)->packets.first
                 ? "rank %d to carry out the operations sent to it, and so to give credit for more"
                 : "its copies, or another atomic access to rank %d",
             operation_of(task)->rank);
}

static void destroy(struct ms_task *task)
{
    struct operation *op = operation_of(task);

    for (int i = 0; i < BUFFERS; i++)
        ms_buffer_close(&op->buffers[i]);
    ms_reducer_close(&op->reducer);
    free(op->access.scratch);
    free(op);
}

static const struct ms_task_ops operation_ops = {.prepare = prepare,
                                                 .pack = pack,
                                                 .start = start,
                                                 .serve = serve,
                                                 .describe = describe,
                                                 .destroy = destroy};

/* Describes the target buffer: as a view of the mapped memory, and in the head of a packet. */
static int open_target(struct operation *op, const struct ms_call *call)
{
    const struct ms_rma *rma = ms_win_of(&op->task)->rma;
    const struct ms_rma_peer *peer = &rma->peers[op->rank];
    const struct ms_side *side = &call->target;
    struct ms_buffer *target = &op->buffers[TARGET];
    struct ms_layout *layout;
    MPI_Aint disp = 0, low = 0, reach;

    if (side->count < 0)
        return ms_fail(MPI_ERR_COUNT, "the target count is %lld, but cannot be negative",
                       (long long)side->count);
    if (call->offset < 0 && !rma->dynamic)
        return ms_fail(MPI_ERR_DISP, "the target displacement is %lld, but cannot be negative",
                       (long long)call->offset);
    int err = ms_layout_find(side->type, &layout);
    if (err || !side->count || !layout->size)
        return err;

    bool wild = __builtin_mul_overflow((size_t)side->count, layout->size, &target->bytes) ||
                __builtin_mul_overflow(side->count, layout->extent, &reach) ||
                __builtin_mul_overflow(call->offset, peer->disp_unit, &disp);
    if (!wild) {
        ms_layout_span(layout, (size_t)side->count, &low, &target->span);
        wild = __builtin_add_overflow(disp, low, &low);
    }
    if (wild || (!rma->dynamic &&
                 (low < 0 || low > peer->size || target->span > (size_t)(peer->size - low))))
        return ms_fail(MPI_ERR_RMA_RANGE,
                       "%lld elements at displacement %lld do not lie within the %lld bytes that "
                       "rank %d exposes",
                       (long long)side->count, (long long)call->offset, (long long)peer->size,
                       op->rank);

    target->view = ms_view_of_elements((void *)disp, (size_t)side->count, layout);
    ms_layout_retain(target->view.layout);
    op->head.at = (uintptr_t)target->view.at;
    op->head.words = target->view.layout ? layout->word_count : 0;
    op->head.low = (uint64_t)low;
    op->head.span = target->span;
    if (op->mapped) {
        target->view.at = (char *)((uintptr_t)peer->memory.at + op->head.at);
        target->view.device = peer->memory.device;
    }
    return MPI_SUCCESS;
}

static int open_buffers(struct operation *op, const struct ms_call *call,
                        const struct ms_place *place)
{
    const struct ms_side *sides[] = {&call->send, &call->compare, &call->recv};
    bool used[] = {op->head.writes, op->head.compares, op->head.reads};

    int err = open_target(op, call);
    struct ms_place mapper = {.device = op->buffers[TARGET].view.device};
    for (int i = 0; i < TARGET && !err; i++)
        if (used[i])
            err = ms_buffer_open(sides[i]->buf, sides[i]->count, sides[i]->type,
                                 place ? place : &mapper, &op->buffers[i]);
    for (int i = 0; i < BUFFERS && !err; i++)
        err = ms_task_own(&op->task, &op->buffers[i]);
    return err;
}

static int measure(struct operation *op)
{
    size_t origin = op->buffers[ORIGIN].bytes;
    size_t target = op->buffers[TARGET].bytes;
    size_t result = op->buffers[RESULT].bytes;

    if (op->head.writes && (op->head.reads ? origin != target : origin > target))
        return ms_fail(MPI_ERR_TYPE, "the origin buffer has %zu bytes, but the target buffer %zu",
                       origin, target);
    if (op->head.reads && target > result)
        return ms_fail(MPI_ERR_TYPE, "the target buffer has %zu bytes, but there is room for %zu",
                       target, result);
    op->access.bytes = op->head.writes ? origin : target;
    return MPI_SUCCESS;
}

static bool is_predefined(MPI_Op op)
{
    const MPI_Op all[] = {MPI_SUM,  MPI_PROD, MPI_MAX, MPI_MIN,  MPI_LAND,   MPI_LOR,
                          MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};

    for (size_t i = 0; i < sizeof all / sizeof(MPI_Op); i++)
        if (op == all[i])
            return true;
    return false;
}

/* The type must be made of *element, unless that is MPI_DATATYPE_NULL. */
static int find_element(MPI_Datatype type, MPI_Datatype *element)
{
    struct ms_layout *layout;
    int unused, combiner;

    int err = ms_layout_find(type, &layout);
    if (err)
        return err;
    if (layout->element == MPI_DATATYPE_NULL ||
        (*element != MPI_DATATYPE_NULL && *element != layout->element))
        return ms_fail(MPI_ERR_TYPE,
                       "the datatypes of an accumulate must all be made of one predefined type");
    *element = layout->element;
    PMPI_Type_get_envelope(*element, &unused, &unused, &unused, &combiner);
    if (combiner != MPI_COMBINER_NAMED && !ms_type_is_half(*element))
        return ms_fail(MPI_ERR_TYPE, "a type from MPI_Type_create_f90_* cannot be accumulated in "
                                     "this window; use the named type of that size");
    return MPI_SUCCESS;
}

static int open_arithmetic(struct operation *op, const struct ms_call *call)
{
    MPI_Datatype element = MPI_DATATYPE_NULL;
    struct ms_layout *layout;

    op->head.reduces = op->head.writes && !op->head.compares && call->op != MPI_REPLACE;
    if (op->head.reduces && !is_predefined(call->op))
        return ms_fail(MPI_ERR_OP, "an accumulate takes a predefined operation or MPI_REPLACE, and "
                                   "one that fetches also MPI_NO_OP");
    int err = find_element(call->target.type, &element);
    if (!err && op->head.writes)
        err = find_element(call->send.type, &element);
    if (!err && op->head.compares && element != call->target.type)
        err = ms_fail(MPI_ERR_TYPE, "MPI_Compare_and_swap takes a predefined datatype");
    if (err || (err = ms_layout_find(element, &layout)))
        return err;

    op->grain = layout->size;
    if (!op->head.reduces)
        return MPI_SUCCESS;
    ms_packet_name_reduction(&op->head, call->op, element);
    op->access.reducer = &op->reducer;
    err = ms_reducer_open(call->op, element, &op->reducer);
    op->head.mpi_reduces = !op->reducer.is_ours;
    return err;
}

static bool is_laid_on_device(const struct ms_view *view)
{
    return view->layout && view->device;
}

static void settle_access(struct operation *op)
{
    struct ms_win *win = ms_win_of(&op->task);
    struct ms_access *access = &op->access;

    access->target = op->buffers[TARGET].view;
    access->origin = op->buffers[ORIGIN].view;
    access->compare = op->buffers[COMPARE].view;
    access->result = op->buffers[RESULT].view;
    op->fetch = (struct ms_fetch){&op->task, access->result};
    access->reads = op->head.reads;
    access->writes = op->head.writes;
    access->compares = op->head.compares;
    /* The copy kernel follows one layout at a time. */
    access->by_runs = is_laid_on_device(&access->target) &&
                      (is_laid_on_device(&access->origin) || is_laid_on_device(&access->result));
    if (op->mapped && op->head.atomic)
        access->accumulate_lock = &win->rma->peers[op->rank].control->accumulate_lock;
    if (!op->mapped && access->result.device)
        win->device = access->result.device;
}

int ms_rma_operation(const struct ms_call *call, struct ms_win *win, const struct ms_place *place,
                     struct ms_task **task)
{
    enum ms_epoch epoch;

    int err = ms_epoch_of(win->rma, call->target.rank, &epoch);
    if (err)
        return err;
    struct operation *op = ms_calloc(1, sizeof *op);
    if (!op)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a one-sided operation");
    ms_task_init(&op->task, &operation_ops, &win->comm, call->name);
    *task = &op->task;
    op->rank = call->target.rank;
    op->mapped = win->rma->peers[op->rank].mapped;
    op->grain = 1;
    op->head = (struct ms_packet_head){.kind = MS_PACKET_ACCESS,
                                       .epoch = (uint8_t)epoch,
                                       .fetch = &op->fetch,
                                       .reads = ms_verb_has(call->verb, MS_FETCHES),
                                       .writes = ms_rma_writes(call),
                                       .compares = call->verb == MS_COMPARE_AND_SWAP,
                                       .atomic = call->verb != MS_PUT && call->verb != MS_GET};

    err = open_buffers(op, call, place);
    err = err ? err : measure(op);
    if (!err && op->head.atomic && op->access.bytes)
        err = open_arithmetic(op, call);
    if (!err)
        settle_access(op);
    return err;
}
