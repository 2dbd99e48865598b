/* Messages on the kernel route: turns the transfers of a gate into an attempt.
 *
 * A small send is put at its start. A receive or a large send is suspended until its wait, and that
 * wait is attempted only if it is for all that are: a kernel that waited for some could keep the
 * others from a peer that needs them first. A large send that its peer cannot map is never
 * suspended, since the engine could not wake it without a copy. */
#include "config.h"

#include "engine/launch_list.h"
#include "kernel_route/p2p/suspended.h"

#include <string.h>

#include "kernel_route/channel/parts.h"
#include "util/summary.h"

_Static_assert((int)MS_EAGER_BYTES <= (int)MS_FIFO_OVERHANG, "a FIFO takes any small message");

enum {
    MOST_PLAIN_BYTES = 32 << 10 /* that half a block should copy */
};

/* What a gate does for a transfer. */
enum action {
    UNFIT,
    NONE,
    PUT,
    SUSPEND,
    MEET, /* it offers or receives at its start */
    AWAIT,
    CHECK, /* that its start has done that */
    ACTIONS
};

struct scan {
    uint8_t actions[MS_PARTS];
    unsigned counts[ACTIONS];
    unsigned peers; /* a bit for each */
    bool has_device, relays;
};

static int place_of(const struct ms_transfer *transfer)
{
    return ms_channel_place(transfer->task.comm, transfer->spec.pattern.source);
}

static bool needs_relay(const struct ms_transfer *transfer)
{
    return transfer->spec.sends && !transfer->task.estimate.instant && !transfer->zero_copy;
}

static bool may_relay(const struct ms_transfer_spec *spec)
{
    return spec->buffer.bytes > MS_EAGER_BYTES && !spec->snapshot;
}

/* A kernel would read it. */
static bool suits_push(const struct ms_transfer *transfer)
{
    const struct ms_transfer_spec *spec = &transfer->spec;

    return spec->sends &&
           ms_rndv_suits_push(
               ms_group_peer(transfer->task.comm->group, spec->pattern.source).endpoint,
               spec->buffer.view.device, spec->buffer.bytes);
}

static enum action action_at_start(const struct ms_gate *gate, const struct ms_transfer *transfer)
{
    const struct ms_transfer_spec *spec = &transfer->spec;

    if (transfer->task.estimate.vacuous)
        return NONE;
    if (ms_transfer_has_own_context(transfer))
        return UNFIT;
    if (place_of(transfer) < 0 || (spec->buffer.bytes && !spec->buffer.view.device) ||
        spec->buffer.view.is_mixed || spec->buffer.bytes > MS_LONGEST_PART)
        return UNFIT;
    if (transfer->task.estimate.instant)
        return PUT;
    if (suits_push(transfer))
        return UNFIT;
    if (spec->sends ? needs_relay(transfer) && !may_relay(spec) : spec->pattern.tag == MPI_ANY_TAG)
        return UNFIT;
    return gate->goal == MS_GOAL_COMPLETE ? MEET : SUSPEND;
}

/* In a graph, only a wait or an attempt keeps a replay from overtaking the engine. */
static enum action action_at_wait(const struct ms_gate *gate, const struct ms_task *task)
{
    if (task->estimate.instant && (task->attempted || !ms_gate_is_captured(gate)))
        return NONE;
    if (task->attempted && !task->is_suspended)
        return CHECK;
    return task->is_suspended && !task->is_cancelling ? AWAIT : UNFIT;
}

static void scan_gate(const struct ms_gate *gate, struct scan *scan)
{
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        const struct ms_transfer *transfer = ms_transfer_of(entry->task);
        enum action action =
            entry->starts ? action_at_start(gate, transfer) : action_at_wait(gate, entry->task);

        scan->actions[i] = (uint8_t)action;
        scan->counts[action]++;
        scan->peers |= action > NONE ? 1U << place_of(transfer) : 0;
        scan->has_device = scan->has_device || (action > NONE && entry->task->device);
        scan->relays = scan->relays || (action == SUSPEND && needs_relay(transfer));
    }
}

/* A start whose wait follows at once need not leave anything to it. The wait keeps its own node,
 * since an event may have been recorded before it, so the start does not wait for long. */
static void hurry(struct ms_gate_builder *builder, struct scan *scan)
{
    struct ms_gate *gate = builder->gate;
    bool offers = false;

    for (size_t i = 0; i < gate->count; i++)
        offers = offers ||
                 (scan->actions[i] == SUSPEND && ms_transfer_of(gate->entries[i].task)->spec.sends);
    if (offers && scan->counts[PUT])
        return;

    for (size_t i = 0; i < gate->count; i++) {
        if (scan->actions[i] != SUSPEND)
            continue;
        scan->actions[i] = MEET;
        gate->entries[i].task->is_suspended = false;
        ms_transfer_of(gate->entries[i].task)->hurried_by = gate;
    }
    scan->counts[MEET] = scan->counts[SUSPEND];
    scan->counts[SUSPEND] = 0;
    builder->attempt.flags |= MS_HURRIED;
}

static enum ms_gate_path plan_check(struct ms_gate_builder *builder, const struct scan *scan)
{
    const struct ms_gate *start = NULL;

    for (size_t i = 0; i < builder->gate->count; i++) {
        const struct ms_transfer *transfer = ms_transfer_of(builder->gate->entries[i].task);
        if (scan->actions[i] == NONE)
            continue;
        if (scan->actions[i] != CHECK || (start && start != transfer->hurried_by))
            return MS_GATE_PATH_GENERAL;
        start = transfer->hurried_by;
        builder->offered += transfer->spec.buffer.bytes;
    }
    ms_attempt_begin(builder, start->entries->task->comm->channel, MS_ATTEMPT_COMPLETION);
    builder->attempt.flags |= MS_IS_SETTLED;
    builder->attempt.unfinished = (uintptr_t)&start->copier.slot->counters->has_failed;
    return MS_GATE_PATH_ATTEMPT;
}

/* A capture starts with no epoch, and a gate that replaces another with the one before that. */
static void rewind_epoch(const struct ms_gate_builder *builder, struct ms_channel *channel)
{
    struct ms_message_epoch *epoch = &channel->epochs[true];

    if (epoch->capture != builder->capture)
        channel->before_gate = *epoch = (struct ms_message_epoch){.capture = builder->capture};
    else if (builder->replaces)
        *epoch = channel->before_gate;
    else
        channel->before_gate = *epoch;
}

static void end_epoch(struct ms_message_epoch *epoch)
{
    *epoch = (struct ms_message_epoch){.capture = epoch->capture, .id = epoch->id};
}

/* Adds to a peer's field of an array of bits, and gives what it was. */
static unsigned count_up(uint64_t *words, unsigned bits, int peer, unsigned amount)
{
    uint64_t *word = &words[(unsigned)peer * bits / 64];
    const unsigned shift = (unsigned)peer * bits % 64;

    *word += (uint64_t)amount << shift;
    return (unsigned)((*word >> shift) - amount) & ((1U << bits) - 1);
}

static void add_receive(struct ms_gate_builder *builder, struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const struct ms_buffer *buffer = &transfer->spec.buffer;
    struct ms_attempt *attempt = &builder->attempt;
    struct ms_attempt_part *part =
        ms_attempt_add(builder, MS_ROLE_RECEIVE, place_of(transfer), buffer->view, buffer->bytes);

    part->tag = transfer->spec.pattern.tag;
    part->lane = (uint8_t)count_up(&attempt->messages.receives, 8, part->peer, 1);
    for (const struct ms_attempt_part *other = attempt->parts + attempt->sends; other < part;
         other++)
        part->before += other->tag == part->tag && other->peer == part->peer;
    entry->part = attempt->part_count;
}

static struct ms_attempt_part *add_send_part(struct ms_gate_builder *builder,
                                             const struct ms_channel *channel,
                                             const struct ms_transfer *transfer)
{
    const struct ms_buffer *buffer = &transfer->spec.buffer;
    const int peer = place_of(transfer);

    if (transfer->task.estimate.instant)
        return ms_attempt_add(builder, MS_ROLE_PUT, peer, buffer->view, buffer->bytes);
    if (needs_relay(transfer))
        return ms_attempt_relay(builder, channel, peer, buffer->view, buffer->bytes);
    return ms_attempt_offer(builder, channel, peer, buffer->view, buffer->bytes,
                            &transfer->spec.rkey);
}

static bool add_send(struct ms_gate_builder *builder, const struct ms_channel *channel,
                     struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const int peer = place_of(transfer);
    const unsigned grains =
        entry->task->estimate.instant ? ms_grains(transfer->spec.buffer.bytes) : 0;
    struct ms_attempt *attempt = &builder->attempt;
    struct ms_attempt_part *part = add_send_part(builder, channel, transfer);

    if (!part)
        return false;
    part->tag = transfer->spec.pattern.tag;
    part->lane = (uint8_t)count_up(&attempt->messages.sends, 8, peer, 1);
    part->before = (uint16_t)count_up(attempt->messages.grains, 16, peer, grains);
    entry->part = attempt->part_count;
    return (part->before + grains) * MS_GRAIN <= ms_fifo_bytes(attempt->ranks);
}

/* The sends come first, so that no part moves once it has its number. The kernel takes puts or
 * offers, but not both, as a group may have. */
static bool add_messages(struct ms_gate_builder *builder, const struct ms_channel *channel,
                         struct ms_entry *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ms_transfer_of(entries[i]->task)->spec.sends && !add_send(builder, channel, entries[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        if (!ms_transfer_of(entries[i]->task)->spec.sends)
            add_receive(builder, entries[i]);
    return !builder->attempt.puts || builder->attempt.puts == builder->attempt.sends;
}

static void suspend(struct ms_gate_builder *builder, struct ms_message_epoch *epoch,
                    struct ms_transfer *transfer)
{
    struct ms_gate *gate = builder->gate;

    if (!epoch->count)
        epoch->id = ms_gate_is_captured(gate) ? gate->ticket : epoch->id + 1;
    transfer->task.is_suspended = true;
    transfer->epoch = gate->epoch.id = epoch->id;
    transfer->ordinal = (uint8_t)epoch->count++;
    epoch->sends_to |= transfer->spec.sends ? 1U << place_of(transfer) : 0;
}

static bool add_starts(struct ms_gate_builder *builder, const struct ms_channel *channel,
                       const struct scan *scan, struct ms_message_epoch *epoch)
{
    struct ms_gate *gate = builder->gate;
    struct ms_entry *now[MS_PARTS];
    size_t count = 0;

    if (scan->counts[MEET] ? epoch->count : epoch->count + scan->counts[SUSPEND] > MS_PARTS)
        return false;
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_transfer *transfer = ms_transfer_of(gate->entries[i].task);
        if (scan->actions[i] == SUSPEND)
            suspend(builder, epoch, transfer);
        else if (scan->actions[i] == PUT && epoch->sends_to >> place_of(transfer) & 1)
            return false;
        else if (scan->actions[i] != NONE)
            now[count++] = &gate->entries[i];
    }
    if (!add_messages(builder, channel, now, count))
        return false;
    if (!scan->counts[SUSPEND])
        return true;

    gate->epoch.earlier = epoch->ticket;
    gate->epoch.has_sends = epoch->sends_to;
    epoch->ticket = gate->ticket;
    builder->attempt.flags |= (ms_gate_is_captured(gate) ? MS_SUSPENDS : 0) |
                              (epoch->sends_to && scan->counts[PUT] ? MS_FENCES : 0);
    return true;
}

/* The parts are in the order of their starts, whatever that of the requests is. */
static bool add_waits(struct ms_gate_builder *builder, const struct ms_channel *channel,
                      const struct scan *scan, struct ms_message_epoch *epoch)
{
    struct ms_gate *gate = builder->gate;
    struct ms_entry *in_order[MS_PARTS];

    if (scan->counts[AWAIT] != epoch->count)
        return false;
    memset(in_order, 0, epoch->count * sizeof(struct ms_entry *));
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_transfer *transfer = ms_transfer_of(gate->entries[i].task);
        if (scan->actions[i] == AWAIT && transfer->epoch == epoch->id)
            in_order[transfer->ordinal] = &gate->entries[i];
    }
    for (uint32_t i = 0; i < epoch->count; i++)
        if (!in_order[i])
            return false;
    if (!add_messages(builder, channel, in_order, epoch->count))
        return false;
    builder->attempt.messages.claims = gate->epoch.id = epoch->id;
    end_epoch(epoch);
    return true;
}

/* A graph's kernels cannot see eager suspended transfers, so a channel has only one of the two. */
static bool may_mix(const struct ms_gate *gate, const struct ms_channel *channel,
                    const struct scan *scan)
{
    if (ms_gate_is_captured(gate))
        return !channel->epochs[false].count;
    return !scan->counts[SUSPEND] || !channel->comm->captured_attempts;
}

/* No task has a peer. A graph still gets an attempt, since an update needs the same nodes. */
static enum ms_gate_path plan_empty(struct ms_gate_builder *builder)
{
    memset(&builder->attempt, 0, ms_attempt_bytes(0));
    return ms_gate_is_captured(builder->gate) ? MS_GATE_PATH_ATTEMPT : MS_GATE_PATH_GENERAL;
}

static bool may_use_channel(const struct ms_gate_builder *builder, const struct ms_channel *channel,
                            const struct scan *scan)
{
    return channel && ms_attempt_has_hope(builder, channel, scan->peers) &&
           may_mix(builder->gate, channel, scan);
}

/* A legacy call leaves nothing suspended, and a kernel takes no message ahead of the engine. */
static bool suits_legacy_call(const struct ms_channel *channel, const struct scan *scan)
{
    if (scan->counts[SUSPEND])
        return false;
    return !scan->counts[MEET] || !ms_board_get(&ms_channel_board(channel)->engine.pending);
}

static bool add_parts(struct ms_gate_builder *builder, const struct ms_channel *channel,
                      const struct scan *scan, struct ms_message_epoch *epoch)
{
    return scan->counts[AWAIT] ? add_waits(builder, channel, scan, epoch)
                               : add_starts(builder, channel, scan, epoch);
}

static bool are_short_and_in_words(const struct ms_gate_builder *builder)
{
    const struct ms_attempt *attempt = &builder->attempt;
    bool are = builder->put <= MOST_PLAIN_BYTES && builder->received <= MOST_PLAIN_BYTES;

    for (const struct ms_attempt_part *part = attempt->parts;
         are && part < attempt->parts + attempt->part_count; part++)
        are = !part->source.layout && part->bytes <= MS_EAGER_BYTES &&
              (part->source.at | part->bytes) % sizeof(uint32_t) == 0;
    return are;
}

/* An offer that has been suspended has to wait for a look at the board. */
static unsigned choose_plain_form(const struct ms_gate_builder *builder)
{
    const struct ms_attempt *attempt = &builder->attempt;

    if (attempt->puts == attempt->sends && are_short_and_in_words(builder))
        return MS_PLAIN_PUTS;
    if (attempt->puts || attempt->messages.relayed || (attempt->sends && attempt->messages.claims))
        return 0;
    return MS_PLAIN_OFFERS;
}

/* What a graph's kernels know an epoch by, or 0 if it is empty. */
static uint32_t id_in_graph(const struct ms_message_epoch *epoch)
{
    return epoch->count ? (uint32_t)epoch->id : 0;
}

/* The channel's epoch changes only if the gate takes the kernel route. */
static enum ms_gate_path plan_messages(struct ms_gate_builder *builder, struct ms_channel *channel,
                                       struct scan *scan)
{
    const bool is_captured = ms_gate_is_captured(builder->gate);
    const struct ms_message_epoch before = channel->epochs[is_captured];
    struct ms_message_epoch after = before;

    ms_attempt_begin(builder, channel, MS_ATTEMPT_MESSAGES);
    if (builder->is_awaited && !before.count)
        hurry(builder, scan);
    if (scan->relays && scan->counts[SUSPEND])
        return MS_GATE_PATH_GENERAL;
    if (ms_gate_is_private(builder->gate) && !suits_legacy_call(channel, scan))
        return MS_GATE_PATH_GENERAL;
    if (!add_parts(builder, channel, scan, &after))
        return MS_GATE_PATH_GENERAL;

    channel->epochs[is_captured] = after;
    builder->attempt.flags |= choose_plain_form(builder);
    if (!is_captured)
        return builder->attempt.part_count ? MS_GATE_PATH_ATTEMPT : MS_GATE_PATH_QUIET;
    builder->attempt.messages.expects = id_in_graph(&before);
    builder->attempt.messages.leaves = id_in_graph(&after);
    return MS_GATE_PATH_ATTEMPT;
}

static enum ms_gate_path plan_gate(struct ms_gate_builder *builder)
{
    const struct ms_gate *gate = builder->gate;
    struct scan scan = {.peers = 0};

    scan_gate(gate, &scan);
    if (scan.counts[UNFIT])
        return MS_GATE_PATH_GENERAL;
    if (scan.counts[CHECK])
        return plan_check(builder, &scan);

    struct ms_channel *channel =
        ms_channel_get(gate->entries->task->comm, gate->copier.device, scan.has_device);
    if (channel && ms_gate_is_captured(gate))
        rewind_epoch(builder, channel);

    if (!scan.peers)
        return plan_empty(builder);
    if (!may_use_channel(builder, channel, &scan))
        return MS_GATE_PATH_GENERAL;
    return plan_messages(builder, channel, &scan);
}

/* The engine wakes the epoch at such a gate. */
static bool forgo(const struct ms_gate_builder *builder, const struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const struct ms_comm *comm = entry->task->comm;
    struct ms_channel *channel = comm->channel;
    const int source = transfer->spec.pattern.source;
    const bool competes = entry->starts && (source == MPI_ANY_SOURCE || place_of(transfer) >= 0);
    const bool holds = competes && ms_attempt_could_follow(builder, comm);

    if (!channel)
        return holds;

    struct ms_message_epoch *epoch = &channel->epochs[ms_gate_is_captured(builder->gate)];
    if (ms_gate_is_captured(builder->gate) && entry == builder->gate->entries)
        rewind_epoch(builder, channel);
    if (holds || (!entry->starts && entry->task->is_suspended && transfer->epoch == epoch->id))
        end_epoch(epoch);
    return holds;
}

static void finish(struct ms_entry *entry, bool is_asked, size_t bytes)
{
    struct ms_task *task = entry->task;
    const struct ms_transfer_spec *spec = &ms_transfer_of(task)->spec;

    ms_buffer_prepared(&spec->buffer);
    if (spec->sends) {
        ms_summary_add(task->name, MS_BYTES_MAPPED, spec->buffer.bytes);
        ms_summary_add(task->name, MS_BYTES_RELAYED,
                       ms_transfer_of(task)->zero_copy ? 0 : spec->buffer.bytes);
    } else if (is_asked) {
        task->source = spec->pattern.source;
        task->tag = spec->pattern.tag;
        task->bytes = bytes;
    }
    ms_task_finish(task);
    entry->is_taken = true;
}

/* Without a report, all has been done and nobody asks how long the messages were. */
static void conclude(struct ms_gate *gate, enum ms_attempt_result result,
                     const struct ms_report *report)
{
    struct ms_channel *channel = gate->entries->task->comm->channel;

    if (result != MS_SUCCEEDED)
        ms_channel_greet(channel);
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_entry *entry = &gate->entries[i];
        const uint64_t done = !entry->part || result == MS_DECLINED ? 0
                              : report                              ? report->parts[entry->part - 1]
                                                                    : 1;
        if (done)
            finish(entry, report, done - 1);
        if (result != MS_SUCCEEDED || !entry->starts || !entry->task->is_suspended)
            continue;
        entry->is_taken = true;
        if (!ms_gate_is_captured(gate))
            ms_suspended_add(channel, ms_transfer_of(entry->task));
    }

    if (gate->entries->starts && result != MS_SUCCEEDED)
        ms_suspended_forgo(channel, gate);
    else if (!gate->entries->starts && gate->epoch.id && result != MS_DECLINED)
        ms_suspended_release(channel, gate);
}

static void wake(struct ms_task *task)
{
    ms_suspended_wake(task->comm->channel);
}

/* Staging should begin at once, and a snapshot has to. A long copy wants the whole GPU. */
static bool may_defer(const struct ms_task *task)
{
    const struct ms_transfer *transfer = ms_transfer_of(task);

    return !task->estimate.start_launches && task->estimate.bytes <= MS_SPIN_UP_TO &&
           !transfer->spec.snapshot && !transfer->message && !ms_transfer_has_own_context(transfer);
}

const struct ms_kernel_route ms_message_route = {.may_defer = may_defer,
                                                 .plan = plan_gate,
                                                 .forgo = forgo,
                                                 .conclude = conclude,
                                                 .wake = wake,
                                                 .shares_nodes = true};
