/* A mapped reduction that spans nodes. Each rank's kernel reduces its share of the node's inputs
 * into pinned memory, and the rank allreduces that with those that have it on the other nodes.
 *
 * In a blocking call its kernel then writes the share to all outputs. In a nonblocking one it may
 * come to its wait only after others have left theirs. So the shares are passed around on the host,
 * and each wait copies all of them to its own output. */
#include "config.h"

#include "coll/reduce_mapped.h"

#include "util/log.h"

/* ---- A start that stays ---- */

static bool have_all_offered_or_is_late(struct ms_schedule *schedule, const struct ms_gate *gate)
{
    struct ms_mapped_state *state = schedule->state;
    uint64_t timeout = MS_WAIT_GRACE_NS + schedule->plan->bytes * MS_HOST_NS_PER_BYTE;

    (void)gate;
    if (!schedule->is_timed) /* only now has its own offer left */
        state->waits_since = ms_now_ns();
    schedule->is_timed = true;
    state->have_all_started = ms_schedule_catch_up(schedule);
    return state->have_all_started || ms_now_ns() - state->waits_since > timeout;
}

static void stop_waiting(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    ms_mapped_await_offers(schedule, !state->have_all_started);
}

void ms_rails_hold_start(struct ms_schedule *schedule)
{
    schedule->holds_start = true;
    ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_AWAIT,
                                               .until = have_all_offered_or_is_late,
                                               .then = stop_waiting});
}

/* ---- The shares ---- */

bool ms_rails_place_share(struct ms_schedule *schedule)
{
    struct ms_mapped_state *state = schedule->state;

    if (ms_rails_collect_on_host(schedule->task)) {
        state->sums = ms_reduce_scratch(schedule, schedule->range.bytes, true);
        state->share = ms_view_from(state->sums, state->own.first);
    } else if (state->own.bytes) {
        state->share = ms_reduce_scratch(schedule, state->own.bytes, true);
    }
    return !state->own.bytes || state->share.pinned;
}

static void write_to_outputs(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    for (int i = 0; i < schedule->node.size; i++) {
        if (!ms_mapped_gets_result(schedule->plan, schedule->node.ranks[i]))
            continue;
        ms_schedule_add(schedule,
                        (struct ms_step){.kind = MS_STEP_COPY,
                                         .may_copy = true,
                                         .shared = true,
                                         .to = ms_view_from(state->out[i], state->own.first),
                                         .from = state->share,
                                         .size = state->own.bytes});
        if (i != schedule->node.self)
            ms_mapped_count(schedule, state->own.bytes);
    }
    ms_schedule_fence(schedule);
}

/* Hearing from all of the node's ranks shows that none reads this rank's input any more. */
static void collect_on_host(struct ms_schedule *schedule)
{
    ms_schedule_release_start(schedule);
    ms_team_tell(schedule, schedule->node, NULL, 0);
    ms_team_hear(schedule, schedule->node, NULL, 0);
    ms_reduce_from_shares(schedule, ((struct ms_mapped_state *)schedule->state)->sums);
}

void ms_rails_finish(struct ms_schedule *schedule)
{
    const struct ms_mapped_state *state = schedule->state;

    ms_trace("%s: kernels reduce the node's inputs", schedule->task->name);
    if (ms_rails_collect_on_host(schedule->task)) {
        ms_schedule_add(schedule, (struct ms_step){.kind = MS_STEP_FENCE, .then = collect_on_host});
        return;
    }
    if (state->own.bytes) {
        ms_reduce_across_nodes(schedule, state->share, state->share, state->own.bytes);
        write_to_outputs(schedule);
    }
    ms_team_allgather(schedule, schedule->node, NULL, 0);
    ms_mapped_finish(schedule);
}
