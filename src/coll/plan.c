/* Turns the arguments of a collective into a plan. */
#include "config.h"

#include "coll/collective.h"

#include "call/parts.h"
#include "util/memory.h"

enum {
    MOST_EARLY_BYTES = 128 << 10,
    MOST_DIRECT_RANKS = 32, /* that the root of a broadcast serves itself */
    SMALLEST_SEGMENT = 256 << 10
};

void ms_plan_release(struct ms_plan *plan)
{
    if (--plan->refs)
        return;
    for (size_t i = 0; i < plan->send_count; i++)
        ms_buffer_close(&plan->sends[i].buffer);
    for (size_t i = 0; i < plan->receive_count; i++)
        ms_buffer_close(&plan->receives[i].buffer);
    ms_reducer_close(&plan->reducer);
    free(plan->starts);
    free(plan);
}

static int open_ends(const struct ms_part_list *list, bool sends, const struct ms_place *place,
                     struct ms_end *ends, size_t *count)
{
    for (; *count < list->count; ++*count) {
        const struct ms_part *part = &list->items[*count];
        struct ms_end *end = &ends[*count];

        int err = ms_buffer_open(part->at, part->count, part->type, place, &end->buffer);
        if (err)
            return err;
        end->at = part->at;
        end->peer = part->peer;
        end->edge = part->edge;
        end->early = false;
        end->rkey.id = 0;
        if (end->buffer.bytes > MS_EAGER_BYTES)
            ms_buffer_rkey(&end->buffer, sends || part->peer == MPI_UNDEFINED, &end->rkey);
    }
    return MPI_SUCCESS;
}

/* Small sends are packed by the launch that rings the doorbell. */
static void choose_early(struct ms_plan *plan)
{
    for (struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++) {
        size_t bytes = end->buffer.bytes;

        if (ms_end_repeats(end, plan->sends)) {
            end->early = end[-1].early;
            end->early_at = end[-1].early_at;
        } else if (end->buffer.view.device && bytes <= MS_EAGER_BYTES &&
                   plan->early_bytes + bytes <= MOST_EARLY_BYTES) {
            end->early = true;
            end->early_at = plan->early_bytes;
            plan->early_bytes += bytes;
        }
    }
}

static int plan_reduction(struct ms_plan *plan, const struct ms_call *call, int ranks)
{
    const struct ms_end *in = plan->sends;

    int err = ms_reducer_open(call->op, call->send.type, &plan->reducer);
    if (err)
        return err;
    if (!plan->in_place && plan->receive_count && plan->receives->buffer.bytes &&
        in->at == plan->receives->at)
        return ms_fail(MPI_ERR_BUFFER,
                       "the send and receive buffers are the same; use MPI_IN_PLACE");
    plan->count = in->buffer.bytes ? in->buffer.bytes / plan->reducer.layout->size : 0;
    if (call->verb != MS_REDUCE_SCATTER && call->verb != MS_REDUCE_SCATTER_BLOCK)
        return MPI_SUCCESS;

    if (!(plan->starts = ms_calloc((size_t)ranks + 1, sizeof *plan->starts)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a collective");
    for (int rank = 0; rank < ranks; rank++)
        plan->starts[rank + 1] =
            plan->starts[rank] + (size_t)(call->recv.counts.at
                                              ? ms_ints_get(call->recv.counts, rank)
                                              : call->recv.count);
    return MPI_SUCCESS;
}

static void choose_algorithm(struct ms_plan *plan, const struct ms_group *group)
{
    bool spans_nodes = group->node_count > 1;
    size_t bytes = plan->send_count + plan->receive_count ? plan->ends->buffer.bytes : 0;

    plan->algorithm = &ms_algorithm_exchange;
    if (plan->verb == MS_BARRIER) {
        plan->algorithm = &ms_algorithm_barrier;
    } else if (ms_verb_has(plan->verb, MS_REDUCES)) {
        plan->algorithm = &ms_algorithm_reduce;
    } else if (plan->verb == MS_BCAST && (spans_nodes || group->size > MOST_DIRECT_RANKS)) {
        plan->algorithm = &ms_algorithm_tree;
        plan->count = bytes;
    }

    plan->segments = 1;
    if (spans_nodes &&
        (plan->verb == MS_BCAST || plan->verb == MS_REDUCE || plan->verb == MS_ALLREDUCE))
        plan->segments = (int)MS_MIN(MS_MAX(bytes / SMALLEST_SEGMENT, 1), MS_MOST_SEGMENTS);
}

static int make(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                const struct ms_parts *parts, struct ms_plan **out)
{
    struct ms_plan *plan =
        ms_malloc(sizeof *plan + (parts->sends.count + parts->receives.count) * sizeof *plan->ends);

    if (!plan)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a collective");
    *plan = (struct ms_plan){.refs = 1,
                             .verb = call->verb,
                             .blocking = call->timing == MS_BLOCKING,
                             .persistent = call->timing == MS_PERSISTENT,
                             .in_place = parts->in_place,
                             .root = call->root,
                             .sends = plan->ends,
                             .receives = plan->ends + parts->sends.count};

    int err = open_ends(&parts->sends, true, place, plan->sends, &plan->send_count);
    if (!err)
        err = open_ends(&parts->receives, false, place, plan->receives, &plan->receive_count);
    if (!err && ms_verb_has(call->verb, MS_REDUCES))
        err = plan_reduction(plan, call, comm->group->size);
    if (err) {
        ms_plan_release(plan);
        return err;
    }

    /* Persistent collectives may be started in any order, but are created in one. */
    if (plan->persistent)
        plan->tag = (int)comm->persistent_collectives;
    choose_early(plan);
    choose_algorithm(plan, comm->group);
    *out = plan;
    return MPI_SUCCESS;
}

int ms_plan_create(const struct ms_call *call, struct ms_comm *comm, const struct ms_place *place,
                   struct ms_plan **plan)
{
    struct ms_parts parts;

    int err = ms_parts_of_collective(call, &parts);
    if (!err)
        err = make(call, comm, place, &parts, plan);
    ms_parts_destroy(&parts);
    return err;
}
