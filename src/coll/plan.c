/* Turns the arguments of a collective into a plan. */
#include "config.h"

#include "coll/algorithm.h"

#include "util/memory.h"

enum {
    MOST_EARLY_BYTES = 128 << 10
};

void ms_plan_release(struct ms_plan *plan)
{
    if (!plan || --plan->refs)
        return;
    for (size_t i = 0; i < plan->send_count + plan->receive_count; i++) {
        ms_export_release(plan->ends[i].exported);
        ms_buffer_close(&plan->ends[i].buffer);
    }
    ms_reducer_close(&plan->reducer);
    free(plan->blocks);
    free(plan);
}

static int open_ends(const struct ms_part_list *list, const struct ms_place *place,
                     struct ms_end *ends, size_t *count)
{
    for (; *count < list->count; ++*count) {
        const struct ms_part *part = &list->items[*count];
        struct ms_end *end = &ends[*count];

        end->at = part->at;
        end->peer = part->peer;
        end->edge = part->edge;
        end->exported = NULL;
        end->early = end->rkey.is_exportable = false;
        end->early_at = end->rkey.id = 0;
        int err = ms_buffer_open_near(part->at, part->count, part->type, place,
                                      *count ? &end[-1].buffer : NULL, &end->buffer);
        if (err)
            return err;
    }
    return MPI_SUCCESS;
}

/* An earlier start may still be reading the rkeys, so they are written only when they change. While
 * the buffers last, that is a change of the id alone. */
static void export_ends(struct ms_plan *plan, bool is_declared)
{
    for (struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++) {
        bool with_gaps = end < plan->receives || end->peer == MPI_UNDEFINED;
        struct ms_rkey rkey;

        if (end->buffer.bytes <= MS_EAGER_BYTES)
            continue;
        ms_export_buffer(&end->buffer, with_gaps, is_declared ? &end->exported : NULL, &rkey);
        if (rkey.id != end->rkey.id || rkey.is_exportable != end->rkey.is_exportable)
            end->rkey = rkey;
    }
}

void ms_plan_refresh(struct ms_plan *plan, bool for_good)
{
    for (struct ms_end *end = plan->ends; end < plan->receives + plan->receive_count; end++)
        if (end->rkey.is_exportable || end->buffer.memory.is_vmm || end->buffer.view.pinned)
            ms_buffer_refresh(&end->buffer, for_good);
    export_ends(plan, true);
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
    int err = ms_reducer_open(call->op, call->send.type, &plan->reducer);
    if (err)
        return err;
    if (!plan->in_place && plan->send_count && plan->receive_count &&
        plan->receives->buffer.bytes && plan->sends->at == plan->receives->at)
        return ms_fail(MPI_ERR_BUFFER,
                       "the send and receive buffers are the same; use MPI_IN_PLACE");
    if (call->verb != MS_REDUCE_SCATTER && call->verb != MS_REDUCE_SCATTER_BLOCK)
        return MPI_SUCCESS;

    if (!(plan->blocks = ms_calloc((size_t)ranks, sizeof *plan->blocks)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a collective");
    size_t first = 0;
    for (int rank = 0; rank < ranks; first += plan->blocks[rank++].bytes) {
        MPI_Count count =
            call->recv.counts.at ? ms_ints_get(call->recv.counts, rank) : call->recv.count;
        plan->blocks[rank] = (struct ms_range){first, (size_t)count * plan->reducer.layout->size};
    }
    return MPI_SUCCESS;
}

int ms_plan_create(const struct ms_call *call, const struct ms_parts *parts, struct ms_comm *comm,
                   const struct ms_place *place, struct ms_plan **out)
{
    size_t ends = parts->sends.count + parts->receives.count;
    struct ms_plan *plan = *out = ms_malloc(sizeof *plan + ends * sizeof *plan->ends);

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

    int err = open_ends(&parts->sends, place, plan->sends, &plan->send_count);
    if (!err)
        err = open_ends(&parts->receives, place, plan->receives, &plan->receive_count);
    for (size_t i = 0; i < ends && !err && call->rides_stream; i++) /* which is a legacy call */
        ms_buffer_sync_memops(&plan->ends[i].buffer);
    if (!err && ms_verb_has(call->verb, MS_REDUCES) && ends)
        err = plan_reduction(plan, call, comm->group->size - comm->remote.size);
    if (err)
        return err;
    for (struct ms_end *end = plan->ends; end < plan->ends + ends; end++)
        end->peer += end->peer == MPI_UNDEFINED ? 0 : comm->remote.first;

    /* Persistent collectives may be started in any order, but are created in one. */
    if (plan->persistent)
        plan->tag = (int)comm->persistent_collectives;
    plan->bytes = ends ? plan->ends->buffer.bytes : 0;
    choose_early(plan);
    ms_select(plan, comm);
    export_ends(plan, plan->persistent);
    return MPI_SUCCESS;
}
