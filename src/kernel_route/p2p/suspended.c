/* Keeps and wakes suspended transfers.
 *
 * The engine hears of each eager start, and lists its transfers. A graph tells it nothing, but
 * leaves the ticket of its latest start on the board, and each such gate names the one before it.
 */
#include "config.h"

#include "kernel_route/p2p/suspended.h"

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

/* The stream may be many epochs ahead of us. Serials go round, but a later one shows in opened. */
static bool is_claimed(const struct ms_board *board, enum kind kind, uint64_t epoch)
{
    const uint64_t claimed = ms_board_get(&board->claimed[kind]);

    if (kind == EAGER)
        return claimed >= epoch;
    return claimed == epoch || ms_board_get(&board->opened) >> 32 != epoch;
}

/* If both sides ask at once and both give way, the kernel rings: see ms_ask_for_matching(). */
static bool ask_for(struct ms_channel *channel, enum kind kind, uint64_t epoch)
{
    struct ms_board *board = ms_channel_board(channel);

    if (channel->suspended.woken[kind] == epoch)
        return true;
    if (is_claimed(board, kind, epoch))
        return false;
    ms_board_set(&board->engine.woken[kind], epoch);
    if (is_claimed(board, kind, epoch))
        return false;
    channel->suspended.woken[kind] = epoch;
    return true;
}

/* A bit for each of an epoch's transfers that the kernel of its wait has done. wait may be NULL. */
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
    struct ms_suspended_transfers *suspended = &channel->suspended;

    if (!suspended->eager.first ||
        !(wait || ask_for(channel, EAGER, transfer_at(suspended->eager.first)->epoch)))
        return;

    struct ms_list woken = ms_list_take(&suspended->eager);
    uint64_t taken = taken_by(wait);
    suspended->send_since = 0;
    MS_EACH(link, &woken) {
        struct ms_transfer *transfer = transfer_at(link);
        if (!(taken >> transfer->ordinal & 1))
            ms_task_start(&transfer->task);
        ms_task_release(&transfer->task);
    }
}

static void start_chain(struct ms_gate *gate, uint32_t serial, uint64_t taken)
{
    if (!gate || gate->epoch.woken_in == serial)
        return;
    gate->epoch.woken_in = serial;
    start_chain(ms_engine_find_gate(gate->epoch.earlier), serial, taken);
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_task *task = gate->entries[i].task;
        if (task->is_suspended && !(taken >> ms_transfer_of(task)->ordinal & 1))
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
    if (channel->suspended.is_waking)
        return;
    channel->suspended.is_waking = true;
    wake_eager(channel, wait && !ms_gate_is_captured(wait) ? wait : NULL);
    wake_captured(channel, wait && ms_gate_is_captured(wait) ? wait : NULL);
    channel->suspended.is_waking = false;
}

void ms_suspended_wake(struct ms_channel *channel)
{
    if (channel)
        wake(channel, NULL);
}

void ms_suspended_release(struct ms_channel *channel, const struct ms_gate *gate)
{
    wake(channel, gate);
}

void ms_suspended_add(struct ms_channel *channel, struct ms_transfer *transfer)
{
    struct ms_suspended_transfers *suspended = &channel->suspended;

    if (transfer->epoch == suspended->woken[EAGER]) {
        ms_task_start(&transfer->task);
        return;
    }
    transfer->task.refs++;
    ms_list_append(&suspended->eager, &transfer->posted.link);
    if (transfer->spec.sends && !suspended->send_since)
        suspended->send_since = ms_now_ns();
    if (transfer->task.cancel_at_start)
        ms_suspended_wake(channel);
}

void ms_suspended_forgo(struct ms_channel *channel, struct ms_gate *gate)
{
    ms_suspended_wake(channel);
    if (ms_gate_is_captured(gate))
        gate->epoch.woken_in = (uint32_t)(ms_board_get(&ms_channel_board(channel)->opened) >> 32);
    else if (gate->epoch.id)
        ask_for(channel, EAGER, gate->epoch.id);
}

static bool is_captured_due(struct ms_channel *channel)
{
    struct ms_suspended_transfers *suspended = &channel->suspended;
    const struct ms_board *board = ms_channel_board(channel);
    const uint64_t opened = ms_board_get(&board->opened);

    if (opened >> 32 == ms_board_get(&board->claimed[CAPTURED]))
        return false;
    if (opened != suspended->opened) {
        suspended->opened = opened;
        suspended->opened_at = ms_now_ns();
    }

    const struct ms_gate *gate = ms_engine_find_gate((uint32_t)opened);
    return gate && gate->epoch.woken_in != opened >> 32 &&
           (suspended->woken[CAPTURED] == opened >> 32 || ms_board_get(&board->engine.pending) ||
            (gate->epoch.has_sends && ms_now_ns() - suspended->opened_at > LONGEST_SEND_NS));
}

static bool is_eager_due(const struct ms_channel *channel)
{
    const struct ms_suspended_transfers *suspended = &channel->suspended;

    return ms_board_get(&ms_channel_board(channel)->engine.pending) ||
           (suspended->send_since && ms_now_ns() - suspended->send_since > LONGEST_SEND_NS);
}

void ms_suspended_poll(struct ms_channel *channel)
{
    if ((channel->suspended.eager.first && is_eager_due(channel)) ||
        (channel->comm->captured_attempts && is_captured_due(channel)))
        ms_suspended_wake(channel);
}

bool ms_suspended_has_any(const struct ms_channel *channel)
{
    const struct ms_board *board = ms_channel_board(channel);
    const uint64_t opened = ms_board_get(&board->opened);
    const struct ms_gate *gate = ms_engine_find_gate((uint32_t)opened);

    return channel->suspended.eager.first || (gate && gate->epoch.woken_in != opened >> 32 &&
                                              !is_claimed(board, CAPTURED, opened >> 32));
}

void ms_suspended_each_expectation(const struct ms_channel *channel, ms_expectation_fn *visit,
                                   void *arg)
{
    if (!channel)
        return;
    MS_EACH(link, &channel->suspended.eager)
        if (!transfer_at(link)->spec.sends)
            visit(&transfer_at(link)->spec.pattern, arg);
}
