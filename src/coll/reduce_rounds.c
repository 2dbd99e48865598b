/* A mapped reduction in rounds, for ranks whose long buffers their peers cannot map. Such a rank
 * has a block of one window, with a slice for each rank's share. A round copies a slice of each
 * share into it, reduces the slices, and copies them out. */
#include "config.h"

#include "coll/reduce_mapped.h"

enum {
    SLICE_GRAIN = 256 /* elements; slices stay aligned */
};

bool ms_reduce_may_take_rounds(const struct ms_plan *plan, const struct ms_group *group)
{
    const struct ms_layout *element = plan->reducer.layout;

    return plan->choice->algorithm == &ms_algorithm_mapped && plan->blocking &&
           group->node_count == 1 && plan->bytes > ms_staging_window() &&
           element->extent == (MPI_Aint)element->size;
}

static size_t slice_bytes(const struct ms_schedule *schedule)
{
    size_t grain = SLICE_GRAIN * schedule->plan->reducer.layout->size;

    return ms_staging_window() / (size_t)schedule->node.size / grain * grain;
}

/* The part of a rank's share that is in this round. */
static struct ms_range slice_of(const struct ms_schedule *schedule, int owner)
{
    const struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;
    struct ms_range share = ms_reduce_share(plan, plan->bytes, plan->owners, owner);
    size_t reduced = MS_MIN(state->reduced, share.bytes);

    return (struct ms_range){share.first + reduced,
                             MS_MIN(share.bytes - reduced, slice_bytes(schedule))};
}

static void copy_slices(struct ms_schedule *schedule, const struct ms_end *end, bool is_input)
{
    const struct ms_mapped_state *state = schedule->state;

    for (int owner = 0; owner < schedule->node.size; owner++) {
        struct ms_range slice = slice_of(schedule, owner);
        struct ms_view buffer = ms_view_from(end->buffer.view, slice.first);
        struct ms_view block = ms_view_from(state->round, (size_t)owner * slice_bytes(schedule));

        ms_schedule_copy(schedule, is_input ? block : buffer, is_input ? buffer : block,
                         slice.bytes);
    }
    ms_schedule_fence(schedule);
}

static void reduce_slice(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;
    struct ms_range slice = slice_of(schedule, schedule->node.self);
    size_t in_block = (size_t)schedule->node.self * slice_bytes(schedule);
    char *in[MS_REDUCE_RANKS], *out[MS_REDUCE_RANKS];

    if (!slice.bytes)
        return;
    for (int i = 0; i < schedule->node.size; i++) {
        const struct ms_mapped_offer *offer = &state->offers[i];
        in[i] = state->in[i].at + (offer->in_has_rounds ? in_block : slice.first);
        out[i] = (char *)((uintptr_t)state->out[i].at +
                          (offer->out_has_rounds ? in_block : slice.first));
    }
    ms_reduce_mapped_add(schedule, slice.bytes, in, out,
                         plan->blocks ? plan->receives->at + state->reduced : NULL);
    ms_schedule_fence(schedule);
}

static bool has_more(const struct ms_schedule *schedule)
{
    bool has = false;

    for (int owner = 0; owner < schedule->node.size; owner++)
        has = has || slice_of(schedule, owner).bytes;
    return has;
}

void ms_reduce_add_round(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;
    const struct ms_mapped_offer *own = &state->offers[schedule->node.self];

    if (own->in_has_rounds)
        copy_slices(schedule, schedule->plan->sends, true);
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    reduce_slice(schedule);
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    if (own->out_has_rounds)
        copy_slices(schedule, schedule->plan->receives, false);

    state->reduced += slice_bytes(schedule);
    if (has_more(schedule))
        ms_schedule_add(schedule,
                        (struct ms_step){.kind = MS_STEP_FENCE, .then = ms_reduce_add_round});
}
