/* Collectives on the kernel route: turns a plan into the parts of an attempt.
 *
 * A sender chooses by itself whether to put or to offer. A reduction is made in one shot, where
 * every rank that wants the result reduces all inputs, or in two, where each reduces a share and
 * writes it to all. Both round as the general route does. */
#include "config.h"

#include "coll/algorithm.h"

#include "engine/launch_list.h"
#include "kernel_route/channel/parts.h"
#include "util/summary.h"

enum lane {
    INPUT,
    OUTPUT
};

_Static_assert(2 * MS_LANES * MS_CHANNEL_RANKS <= MS_PARTS / 2, "its kernel takes no more parts");

struct writer {
    struct ms_gate_builder *builder;
    const struct ms_channel *channel;
    const struct ms_plan *plan;
    size_t put[MS_CHANNEL_RANKS]; /* bytes so far */
    size_t moved;                 /* bytes that leave this rank, or that it writes to others */
    size_t relayed;               /* those of them that are put */
    bool failed;
};

/* In grains. Both sides know it, without knowing what is in the other lane. */
static uint16_t start_of(const struct writer *writer, int lane, size_t bytes)
{
    size_t room = ms_lane_bytes((unsigned)writer->channel->ranks);

    return lane && bytes < room ? ms_grains(room) - ms_grains(bytes) : 0;
}

static void add(struct writer *writer, enum ms_role role, int peer, int lane, struct ms_view view,
                size_t bytes)
{
    struct ms_attempt_part *part = ms_attempt_add(writer->builder, role, peer, view, bytes);

    part->lane = (uint8_t)lane;
    part->before = start_of(writer, lane, bytes);
}

static void put(struct writer *writer, int peer, int lane, struct ms_view view, size_t bytes)
{
    writer->put[peer] += (bytes + MS_GRAIN - 1) / MS_GRAIN * MS_GRAIN;
    if (writer->put[peer] > ms_lane_bytes((unsigned)writer->channel->ranks))
        writer->failed = true;
    add(writer, MS_ROLE_PUT, peer, lane, view, bytes);
}

static bool can_offer(const struct writer *writer, int peer, const struct ms_end *end)
{
    return peer == writer->channel->rank ||
           ms_transfer_can_offer(writer->channel->comm, peer, &end->buffer, &end->rkey);
}

static void offer(struct writer *writer, int peer, int lane, const struct ms_end *end,
                  struct ms_range range)
{
    struct ms_attempt_part *part =
        can_offer(writer, peer, end)
            ? ms_attempt_offer(writer->builder, writer->channel, peer,
                               ms_view_from(end->buffer.view, range.first), range.bytes, &end->rkey)
            : NULL;

    if (part)
        part->lane = (uint8_t)lane;
    writer->builder->attempt.collective.offers |= 1U << (peer * MS_LANES + lane);
    writer->failed = writer->failed || !part;
}

/* What is overwritten while the collective runs has to be put. Only a large end has an rkey. */
static void send(struct writer *writer, int peer, int lane, const struct ms_end *end,
                 struct ms_range range, bool is_overwritten)
{
    const bool offers = !is_overwritten && can_offer(writer, peer, end);
    const size_t leaving = peer == writer->channel->rank ? 0 : range.bytes;

    if (offers)
        offer(writer, peer, lane, end, range);
    else
        put(writer, peer, lane, ms_view_from(end->buffer.view, range.first), range.bytes);
    writer->moved += leaving;
    writer->relayed += offers ? 0 : leaving;
}

/* ---- Moving data ---- */

/* Repeated edges pair up in order. */
static int take_lane(struct writer *writer, uint8_t *used, const struct ms_end *end)
{
    int lane = end->edge;

    while (used[end->peer] >> lane & 1)
        lane++;
    used[end->peer] |= 1U << lane;
    writer->failed = writer->failed || lane >= MS_LANES;
    return lane;
}

/* The sender adds this to the signature, and the receiver takes it away. */
static uint32_t sign_part(int from, int to, int lane, const struct ms_end *end)
{
    const int which = from * 4096 + to * 256 + end->edge * 16 + lane;

    return (uint32_t)ms_mix(end->buffer.bytes, (uint64_t)which);
}

static void add_moves(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    uint32_t *signature = &writer->builder->attempt.collective.signature;
    uint8_t used[2][MS_CHANNEL_RANKS] = {{0}};

    for (const struct ms_end *end = plan->ends;
         end < plan->receives + plan->receive_count && !writer->failed; end++) {
        const bool sends = end < plan->receives;
        const int lane = take_lane(writer, used[sends], end);

        if (!end->buffer.bytes || writer->failed)
            continue;
        if (sends) {
            send(writer, end->peer, lane, end, (struct ms_range){0, end->buffer.bytes},
                 plan->in_place && ms_verb_has(plan->verb, MS_PERSONALIZED));
            *signature += sign_part(self, end->peer, lane, end);
        } else {
            add(writer, MS_ROLE_RECEIVE, end->peer, lane, end->buffer.view, end->buffer.bytes);
            *signature -= sign_part(end->peer, self, lane, end);
        }
    }
}

/* ---- Reductions ---- */

static bool scans(const struct ms_plan *plan)
{
    return plan->verb == MS_SCAN || plan->verb == MS_EXSCAN;
}

static bool gets_result(const struct ms_plan *plan, int rank)
{
    return plan->verb == MS_REDUCE ? rank == plan->root : plan->verb != MS_EXSCAN || rank;
}

/* Operands come from the first ranks. A scan has a target for each, and writes the prefixes that
 * nobody wants over their operands. */
static void add_reduction(struct writer *writer, int operands, size_t bytes, bool writes_to_all)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    const struct ms_view nowhere = {0};
    struct ms_collective_attempt *collective = &writer->builder->attempt.collective;

    for (int rank = 0; rank < operands; rank++)
        add(writer, MS_ROLE_RECEIVE, rank, INPUT, nowhere, bytes);
    const size_t weight = writer->builder->received;
    for (int rank = 0; rank < operands; rank++) {
        const bool is_wanted = (writes_to_all || rank == self) && gets_result(plan, rank);
        if (is_wanted || scans(plan))
            add(writer, MS_ROLE_RECEIVE, rank, is_wanted ? OUTPUT : INPUT, nowhere, bytes);
        writer->moved += is_wanted && rank != self ? bytes : 0;
    }
    writer->builder->received = writes_to_all ? writer->builder->received : weight;
    collective->operands = (uint8_t)operands;
    collective->count = bytes / plan->reducer.layout->size;
    collective->type = (uint8_t)plan->reducer.reduce_type;
    collective->op = (uint8_t)plan->reducer.reduce_op;
    if (scans(plan))
        collective->mode = plan->verb == MS_SCAN ? MS_REDUCE_SCAN : MS_REDUCE_EXSCAN;
}

/* What a rank reduces. */
static struct ms_range share_of(const struct writer *writer, int rank, bool in_one_shot)
{
    const struct ms_plan *plan = writer->plan;

    if (in_one_shot)
        return (struct ms_range){0, gets_result(plan, rank) ? plan->bytes : 0};
    return ms_reduce_share(plan, plan->bytes, writer->channel->ranks, rank);
}

static void add_shots(struct writer *writer)
{
    const struct ms_plan *plan = writer->plan;
    const int self = writer->channel->rank;
    const int ranks = writer->channel->ranks;
    const bool in_one_shot = !plan->blocks && ms_select_one_shot(plan->bytes);
    const bool writes_to_all = !plan->blocks && !in_one_shot;
    const struct ms_range own = share_of(writer, self, in_one_shot);

    for (int rank = in_one_shot && scans(plan) ? self : 0; rank < ranks; rank++) {
        const struct ms_range share = share_of(writer, rank, in_one_shot);
        if (!share.bytes)
            continue;
        if (in_one_shot && rank != self)
            send(writer, rank, INPUT, plan->sends, share, true);
        else
            send(writer, rank, INPUT, plan->sends, share, plan->in_place && plan->blocks);
        if (gets_result(plan, self) && (writes_to_all || rank == self))
            offer(writer, rank, OUTPUT, plan->receives,
                  (struct ms_range){plan->blocks ? 0 : share.first, share.bytes});
    }
    if (own.bytes)
        add_reduction(writer, in_one_shot && scans(plan) ? self + 1 : ranks, own.bytes,
                      writes_to_all);
}

static bool kernels_can_reduce(const struct ms_plan *plan)
{
    bool can = plan->reducer.is_ours;

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        can = can && !end->buffer.view.layout && (uintptr_t)end->at % plan->reducer.alignment == 0;
    return can && plan->reducer.layout->extent == (MPI_Aint)plan->reducer.layout->size;
}

/* ---- The whole ---- */

/* What all ranks have to agree on. */
static uint64_t sum_up(const struct ms_plan *plan, int ranks)
{
    uint64_t sum = ms_mix(plan->verb, (uint64_t)plan->tag);

    if (!ms_verb_has(plan->verb, MS_REDUCES))
        return sum;
    sum = ms_mix(sum, plan->bytes << 16 | plan->reducer.reduce_type << 8 | plan->reducer.reduce_op);
    for (int rank = 0; plan->blocks && rank < ranks; rank++)
        sum = ms_mix(sum, plan->blocks[rank].bytes);
    return ms_mix(sum, (uint64_t)plan->root);
}

static bool suits(const struct ms_task *task)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    bool suits = task->comm->group->node_count == 1 && !task->comm->remote.size;

    for (const struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        suits = suits && (end->buffer.view.device || !end->buffer.bytes) &&
                !end->buffer.view.is_mixed && end->buffer.bytes <= MS_LONGEST_PART;
    return suits && (!ms_verb_has(plan->verb, MS_REDUCES) || kernels_can_reduce(plan));
}

/* A hurried attempt takes a second round, so all ranks must see this alike. Only a hidden
 * communicator is sure that none of its blocking calls is enqueued. */
static bool is_hurried(const struct ms_task *task)
{
    return !ms_collective_of(task)->plan->blocking || task->comm->is_hidden;
}

/* A large attempt has many blocks, which wait for the peers on the GPU. The general route waits by
 * a stream memory operation, except in a graph. */
static bool would_crowd(const struct ms_gate_builder *builder, const struct ms_task *task)
{
    const struct ms_stream *stream = ms_comm_stream(task->comm, 0);

    return stream && stream->in_background && task->estimate.bytes > MS_SPIN_UP_TO &&
           !ms_gate_is_captured(builder->gate);
}

static enum ms_gate_path plan_start(struct ms_gate_builder *builder, struct ms_task *task)
{
    struct ms_collective *collective = ms_collective_of(task);
    const struct ms_plan *plan = collective->plan;
    const struct ms_channel *channel =
        suits(task) && !would_crowd(builder, task)
            ? ms_channel_get(task->comm, builder->gate->copier.device, task->device)
            : NULL;
    struct writer writer = {builder, channel, plan, .moved = 0};
    struct ms_attempt *attempt = &builder->attempt;

    if (!channel || !ms_attempt_has_hope(builder, channel, (1U << channel->ranks) - 1))
        return MS_GATE_PATH_GENERAL;

    /* Each rank takes away what the one before it adds. */
    const uint64_t sum = sum_up(plan, channel->ranks);
    const uint64_t before =
        (uint64_t)(channel->rank + channel->ranks - 1) % (unsigned)channel->ranks;
    ms_attempt_begin(builder, channel, MS_ATTEMPT_COLLECTIVE);
    attempt->collective.signature =
        (uint32_t)(ms_mix(sum, (uint64_t)channel->rank) - ms_mix(sum, before));
    attempt->collective.sequence = ms_plan_sequence(plan);
    attempt->collective.number = collective->number;
    attempt->collective.is_numbered =
        !task->comm->persistent_collectives && !task->comm->has_captured;
    attempt->needs = (uint8_t)((1U << channel->ranks) - 1);
    if (is_hurried(task))
        attempt->flags |= MS_HURRIED | MS_FENCES;

    if (!ms_verb_has(plan->verb, MS_REDUCES))
        add_moves(&writer);
    else if (plan->bytes)
        add_shots(&writer);
    collective->moved = writer.moved;
    collective->relayed = writer.relayed;
    return writer.failed ? MS_GATE_PATH_GENERAL : MS_GATE_PATH_ATTEMPT;
}

static enum ms_gate_path plan_gate(struct ms_gate_builder *builder)
{
    const struct ms_gate *gate = builder->gate;
    struct ms_task *first = gate->entries->task;

    if (gate->entries->starts)
        return gate->count == 1 ? plan_start(builder, first) : MS_GATE_PATH_GENERAL;

    for (size_t i = 0; i < gate->count; i++) {
        if (!gate->entries[i].task->attempted)
            return MS_GATE_PATH_GENERAL;
        builder->received += gate->entries[i].task->estimate.bytes;
    }
    ms_attempt_begin(builder, first->comm->channel, MS_ATTEMPT_COMPLETION);
    builder->attempt.unfinished = (uintptr_t)&ms_channel_board(first->comm->channel)->running;
    return MS_GATE_PATH_ATTEMPT;
}

static bool forgo(const struct ms_gate_builder *builder, const struct ms_entry *entry)
{
    const struct ms_comm *comm = entry->task->comm;

    return entry->starts && comm->group->node_count == 1 && ms_attempt_could_follow(builder, comm);
}

static void conclude(struct ms_gate *gate, enum ms_attempt_result result,
                     const struct ms_report *report)
{
    struct ms_entry *entry = gate->entries;
    const struct ms_plan *plan = ms_collective_of(entry->task)->plan;

    (void)report;
    if (result != MS_SUCCEEDED) {
        ms_channel_greet(entry->task->comm->channel);
    } else if (entry->starts) {
        for (size_t i = 0; i < plan->send_count + plan->receive_count; i++)
            ms_buffer_prepared(&plan->ends[i].buffer);
        ms_summary_add(entry->task->name, MS_BYTES_MAPPED, ms_collective_of(entry->task)->moved);
        ms_summary_add(entry->task->name, MS_BYTES_RELAYED, ms_collective_of(entry->task)->relayed);
        ms_task_finish(entry->task);
        entry->is_taken = true;
    }
}

bool ms_collective_may_attempt(const struct ms_comm *comm, const struct ms_device *device)
{
    return comm->group->node_count == 1 && ms_channel_is_possible(comm, device) &&
           ms_launch_list_may_spin(device);
}

static bool may_defer(const struct ms_task *task)
{
    return is_hurried(task) && suits(task) && ms_collective_may_attempt(task->comm, task->device);
}

const struct ms_kernel_route ms_collective_route = {
    .may_defer = may_defer, .plan = plan_gate, .forgo = forgo, .conclude = conclude};
