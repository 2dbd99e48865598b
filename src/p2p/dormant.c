/* Keeps and wakes dormant transfers.
 *
 * The engine hears of each eager start, and lists its transfers. A graph tells it nothing, but
 * leaves the ticket of its latest start on the board, and each such gate names the one before it.
 */
#include "config.h"

#include "p2p/dormant.h"

#include "engine/engine.h"

enum {
    LONGEST_SEND_NS = 50000 /* its receiver may be waiting */
};

enum kind {
    EAGER,
    CAPTURED
};

static struct ms_transfer *transfer_at(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_transfer, posted.link);
}

/* The stream may be many cohorts ahead of us. Serials go round, but a later one shows in opened. */
static bool is_claimed(const struct ms_board *board, enum kind kind, uint64_t cohort)
{
    const uint64_t claimed = ms_board_get(&board->claimed[kind]);

    if (kind == EAGER)
        return claimed >= cohort;
    return claimed == cohort || ms_board_get(&board->opened) >> 32 != cohort;
}

/* If both sides ask at once and both give way, the kernel rings: see ms_ask_for_matching(). */
static bool ask_for(struct ms_channel *channel, enum kind kind, uint64_t cohort)
{
    struct ms_board *board = ms_channel_board(channel);

    if (channel->dormitory.woken[kind] == cohort)
        return true;
    if (is_claimed(board, kind, cohort))
        return false;
    ms_board_set(&board->engine.woken[kind], cohort);
    if (is_claimed(board, kind, cohort))
        return false;
    channel->dormitory.woken[kind] = cohort;
    return true;
}

/* A bit for each of a cohort's transfers that the kernel of its wait has done. wait may be NULL. */
static uint64_t taken_by(const struct ms_gate *wait)
{
    uint64_t taken = 0;

    for (size_t i = 0; wait && i < wait->count; i++)
        if (wait->entries[i].is_taken)
            taken |= UINT64_C(1) << ms_transfer_of(wait->entries[i].task)->ordinal;
    return taken;
}

static void wake_eager(struct ms_channel *channel, const struct ms_gate *wait)
{
    struct ms_dormitory *dormitory = &channel->dormitory;

    if (!dormitory->eager.first ||
        !(wait || ask_for(channel, EAGER, transfer_at(dormitory->eager.first)->cohort)))
        return;

    struct ms_list woken = ms_list_take(&dormitory->eager);
    uint64_t taken = taken_by(wait);
    dormitory->send_since = 0;
    MS_EACH(link, &woken) {
        struct ms_transfer *transfer = transfer_at(link);
        if (!(taken >> transfer->ordinal & 1))
            ms_task_start(&transfer->task);
        ms_task_release(&transfer->task);
    }
}

static void start_chain(struct ms_gate *gate, uint32_t serial, uint64_t taken)
{
    if (!gate || gate->cohort.woken_in == serial)
        return;
    gate->cohort.woken_in = serial;
    start_chain(ms_engine_find_gate(gate->cohort.earlier), serial, taken);
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_task *task = gate->entries[i].task;
        if (task->is_dormant && !(taken >> ms_transfer_of(task)->ordinal & 1))
            ms_gate_start_task(gate, task);
    }
}

static void wake_captured(struct ms_channel *channel, const struct ms_gate *wait)
{
    const uint64_t opened = ms_board_get(&ms_channel_board(channel)->opened);
    const uint32_t serial = (uint32_t)(opened >> 32);

    if (opened && (wait || ask_for(channel, CAPTURED, serial)))
        start_chain(ms_engine_find_gate((uint32_t)opened), serial, taken_by(wait));
}

/* Eager ones are the earlier, since a graph's do not outlast it. A start wakes those before it. */
static void wake(struct ms_channel *channel, const struct ms_gate *wait)
{
    if (channel->dormitory.is_waking)
        return;
    channel->dormitory.is_waking = true;
    wake_eager(channel, wait && !ms_gate_is_captured(wait) ? wait : NULL);
    wake_captured(channel, wait && ms_gate_is_captured(wait) ? wait : NULL);
    channel->dormitory.is_waking = false;
}

void ms_dormant_wake(struct ms_channel *channel)
{
    if (channel)
        wake(channel, NULL);
}

void ms_dormant_release(struct ms_channel *channel, const struct ms_gate *gate)
{
    wake(channel, gate);
}

void ms_dormant_add(struct ms_channel *channel, struct ms_transfer *transfer)
{
    struct ms_dormitory *dormitory = &channel->dormitory;

    if (transfer->cohort == dormitory->woken[EAGER]) {
        ms_task_start(&transfer->task);
        return;
    }
    transfer->task.refs++;
    ms_list_append(&dormitory->eager, &transfer->posted.link);
    if (transfer->spec.sends && !dormitory->send_since)
        dormitory->send_since = ms_now_ns();
    if (transfer->task.cancel_at_start)
        ms_dormant_wake(channel);
}

void ms_dormant_forgo(struct ms_channel *channel, struct ms_gate *gate)
{
    ms_dormant_wake(channel);
    if (ms_gate_is_captured(gate))
        gate->cohort.woken_in = (uint32_t)(ms_board_get(&ms_channel_board(channel)->opened) >> 32);
    else if (gate->cohort.id)
        ask_for(channel, EAGER, gate->cohort.id);
}

static bool is_captured_due(struct ms_channel *channel)
{
    struct ms_dormitory *dormitory = &channel->dormitory;
    const struct ms_board *board = ms_channel_board(channel);
    const uint64_t opened = ms_board_get(&board->opened);

    if (opened >> 32 == ms_board_get(&board->claimed[CAPTURED]))
        return false;
    if (opened != dormitory->opened) {
        dormitory->opened = opened;
        dormitory->opened_at = ms_now_ns();
    }

    const struct ms_gate *gate = ms_engine_find_gate((uint32_t)opened);
    return gate && gate->cohort.woken_in != opened >> 32 &&
           (dormitory->woken[CAPTURED] == opened >> 32 || ms_board_get(&board->engine.pending) ||
            (gate->cohort.has_sends && ms_now_ns() - dormitory->opened_at > LONGEST_SEND_NS));
}

static bool is_eager_due(const struct ms_channel *channel)
{
    const struct ms_dormitory *dormitory = &channel->dormitory;

    return ms_board_get(&ms_channel_board(channel)->engine.pending) ||
           (dormitory->send_since && ms_now_ns() - dormitory->send_since > LONGEST_SEND_NS);
}

void ms_dormant_poll(struct ms_channel *channel)
{
    if ((channel->dormitory.eager.first && is_eager_due(channel)) ||
        (channel->comm->captured_attempts && is_captured_due(channel)))
        ms_dormant_wake(channel);
}

bool ms_dormant_has_any(const struct ms_channel *channel)
{
    const struct ms_board *board = ms_channel_board(channel);
    const uint64_t opened = ms_board_get(&board->opened);
    const struct ms_gate *gate = ms_engine_find_gate((uint32_t)opened);

    return channel->dormitory.eager.first || (gate && gate->cohort.woken_in != opened >> 32 &&
                                              !is_claimed(board, CAPTURED, opened >> 32));
}

void ms_dormant_each_expectation(const struct ms_channel *channel, ms_expectation_fn *visit,
                                 void *arg)
{
    if (!channel)
        return;
    MS_EACH(link, &channel->dormitory.eager)
        if (!transfer_at(link)->spec.sends)
            visit(&transfer_at(link)->spec.pattern, arg);
}
