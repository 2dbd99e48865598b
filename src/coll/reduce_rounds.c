/* A mapped reduction in rounds, for ranks whose buffers peers cannot map, and no block can take.
 * Such a rank has a ring, with a slice for each rank's share. A round copies a slice of each share
 * into it, reduces the slices, and copies them out.
 *
 * The others thus need that rank's copies to the end. A start that has to make them stays until the
 * reduction is through; or if a rank has not started after as long as the way through the host
 * takes, it leaves the input on the host, and all go that way. */
#include "config.h"

#include "coll/reduce_mapped.h"

#include "util/fallback.h"

enum {
    SLICE_GRAIN = 256, /* elements; slices stay aligned */
    LEAST_TIMEOUT_NS = 10000000
};

static struct ms_list waiting; /* for a ring, in the order of their starts; the engine's */

void ms_rounds_estimate(struct ms_task *task, unsigned copies)
{
    const struct ms_plan *plan = ms_collective_of(task)->plan;
    size_t rounds = ms_reduce_offset(plan, plan->bytes) / ms_staging_window() + 1;
    struct ms_estimate *estimate = &task->estimate;

    ms_task_reserve(task, &task->device->rings, ms_staging_window());
    *(ms_mapped_must_hold_start(plan) ? &estimate->start_launches : &estimate->wait_launches) =
        (unsigned)rounds * (copies + 1);
}

/* ---- Getting a ring ---- */

/* Ranks that gave their rings to different reductions would wait for each other. */
static bool is_next_in_line(const struct ms_mapped_state *state)
{
    for (const struct ms_link *link = waiting.first; link != &state->link; link = link->next)
        if (MS_CONTAINER(link, struct ms_mapped_state, link)->comm == state->comm)
            return false;
    return true;
}

static bool is_overdue(const struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    uint64_t since = MS_MAX(state->waits_since, state->have_all_started ? ms_ring_flowed_at : 0);

    return ms_now_ns() - since > LEAST_TIMEOUT_NS + schedule->range.bytes * MS_HOST_NS_PER_BYTE;
}

static bool has_ring_or_gives_up(struct ms_schedule *schedule, const struct ms_gate *gate)
{
    struct ms_mapped_state *state = schedule->state;

    (void)gate;
    if (!state->have_all_started && (state->have_all_started = ms_schedule_catch_up(schedule)))
        state->waits_since = ms_now_ns();
    if (state->have_all_started && is_next_in_line(state))
        state->ring = ms_pool_take(&schedule->task->device->rings, ms_staging_window());
    schedule->is_timed = state->have_all_started || schedule->holds_start;
    return state->ring || (schedule->is_timed && is_overdue(schedule));
}

static void stop_waiting(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;

    ms_list_remove(&waiting, &state->link);
    ms_schedule_keep(schedule, state->ring, NULL);
    if (!state->ring)
        ms_fallback_note(
            MS_FALLBACK_NO_ROUNDS, schedule->range.bytes,
            "%s has waited in vain, since %s; use cudaMalloc memory, with a persistent "
            "request or within MPISTREAM_MAP_LIMIT",
            schedule->task->name,
            state->have_all_started ? "no staging is free" : "another rank has not started");
    ms_mapped_await_offers(schedule, !state->ring);
}

void ms_rounds_await_ring(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;

    schedule->holds_start = ms_mapped_must_hold_start(schedule->plan);
    state->comm = schedule->task->comm;
    state->waits_since = ms_now_ns();
    ms_list_append(&waiting, &state->link);
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_AWAIT,
                                               .until = has_ring_or_gives_up,
                                               .then = stop_waiting});
}

void ms_rounds_offer_ring(const struct ms_mapped_state *state, struct ms_mapped_offer *offer)
{
    if (!ms_offer_has_rounds(offer))
        return;
    offer->willing = state->ring && state->ring->region->exported;
    if (offer->willing && offer->in_has_rounds)
        ms_rkey_of_block(state->ring, &offer->in);
    if (offer->willing && offer->out_has_rounds)
        ms_rkey_of_block(state->ring, &offer->out);
}

/* ---- The rounds ---- */

struct ms_slice ms_rounds_slice(const struct ms_schedule *schedule, int owner)
{
    const struct ms_mapped_state *state = schedule->state;
    const struct ms_plan *plan = schedule->plan;
    struct ms_range share = ms_reduce_share(plan, schedule->range.bytes, plan->owners, owner);
    struct ms_range due = share;

    if (state->slice_bytes)
        due = ms_range_overlap(share,
                               (struct ms_range){share.first + state->reduced, state->slice_bytes});
    return (struct ms_slice){.bytes = due.bytes,
                             .in_input = ms_reduce_offset(plan, due.first),
                             .in_output =
                                 ms_reduce_offset(plan, plan->blocks ? state->reduced : due.first),
                             .in_ring = ms_reduce_offset(plan, (size_t)owner * state->slice_bytes)};
}

static void fill_ring(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    for (int owner = 0; owner < schedule->node.size; owner++) {
        struct ms_slice slice = ms_rounds_slice(schedule, owner);
        ms_mapped_copy(schedule, state->ring->at + slice.in_ring,
                       schedule->plan->sends->at + slice.in_input, slice.bytes, true);
    }
    ms_schedule_fence(schedule);
}

static void drain_ring(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    for (int owner = 0; owner < schedule->node.size; owner++) {
        struct ms_slice slice = ms_rounds_slice(schedule, owner);
        if (!schedule->plan->blocks || owner == schedule->node.self)
            ms_mapped_copy(schedule, schedule->plan->receives->at + slice.in_output,
                           state->ring->at + slice.in_ring, slice.bytes, false);
    }
}

static bool has_more(const struct ms_schedule *schedule)
{
    bool has = false;

    for (int owner = 0; owner < schedule->node.size; owner++)
        has = has || ms_rounds_slice(schedule, owner).bytes;
    return has;
}

static void add_round(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;
    const struct ms_mapped_offer *own = &state->offers[schedule->node.self];

    if (state->ring)
        ms_ring_flowed_at = ms_now_ns();
    if (state->ring && own->in_has_rounds)
        fill_ring(schedule);
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    ms_mapped_reduce(schedule);
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    if (state->ring && own->out_has_rounds)
        drain_ring(schedule);

    state->reduced += state->slice_bytes;
    if (has_more(schedule))
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = add_round});
    else
        ms_mapped_finish(schedule);
}

/* The ranks' rings differ if their settings do. */
static size_t smallest_ring(const struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;
    size_t bytes = SIZE_MAX;

    for (int i = 0; i < schedule->node.size; i++) {
        const struct ms_mapped_offer *offer = &state->offers[i];
        if (ms_offer_has_rounds(offer))
            bytes = MS_MIN(bytes, (offer->in_has_rounds ? &offer->in : &offer->out)->size);
    }
    return bytes;
}

void ms_rounds_begin(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;
    const struct ms_layout *element = schedule->plan->reducer.layout;
    size_t count = smallest_ring(schedule) / (size_t)schedule->node.size / (size_t)element->extent;

    state->slice_bytes = count / SLICE_GRAIN * SLICE_GRAIN * element->size;
    add_round(schedule);
}
