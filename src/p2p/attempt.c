/* Messages on the kernel route: turns the transfers of a gate into an attempt.
 *
 * A small send is put at its start. A receive or a large send is dormant until its wait, and that
 * wait is attempted only if it is for all that are: a kernel that waited for some could keep the
 * others from a peer that needs them first. */
#include "config.h"

#include "engine/script.h"
#include "p2p/dormant.h"

#include <string.h>

#include "channel/parts.h"
#include "util/summary.h"

_Static_assert((int)MS_EAGER_BYTES <= (int)MS_FIFO_OVERHANG, "a FIFO takes any small message");

/* What a gate does for a transfer. */
enum duty {
    UNFIT,
    NONE,
    PUT,
    SUSPEND,
    MEET, /* it offers or receives at its start */
    AWAIT,
    CHECK, /* that its start has done that */
    DUTIES
};

struct survey {
    uint8_t duties[MS_PARTS];
    unsigned counts[DUTIES];
    unsigned peers; /* a bit for each */
    bool has_device;
};

static int place_of(const struct ms_transfer *transfer)
{
    return ms_channel_place(transfer->task.comm, transfer->spec.pattern.source);
}

static enum duty duty_at_start(const struct ms_gate *gate, const struct ms_transfer *transfer)
{
    const struct ms_transfer_spec *spec = &transfer->spec;

    if (transfer->task.forecast.vacuous)
        return NONE;
    if (place_of(transfer) < 0 || (spec->buffer.bytes && !spec->buffer.view.device) ||
        spec->buffer.view.is_mixed || spec->buffer.bytes > MS_LONGEST_PART)
        return UNFIT;
    if (transfer->task.forecast.instant)
        return PUT;
    if (spec->sends ? !transfer->zero_copy : spec->pattern.tag == MPI_ANY_TAG)
        return UNFIT;
    return gate->goal == MS_GOAL_COMPLETE ? MEET : SUSPEND;
}

/* In a graph, only a wait or an attempt keeps a replay from overtaking the engine. */
static enum duty duty_at_wait(const struct ms_gate *gate, const struct ms_task *task)
{
    if (task->forecast.instant && (task->attempted || !ms_gate_is_captured(gate)))
        return NONE;
    if (task->attempted && !task->is_dormant)
        return CHECK;
    return task->is_dormant && !task->is_cancelling ? AWAIT : UNFIT;
}

static void take_survey(const struct ms_gate *gate, struct survey *survey)
{
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_entry *entry = &gate->entries[i];
        const struct ms_transfer *transfer = ms_transfer_of(entry->task);
        enum duty duty =
            entry->starts ? duty_at_start(gate, transfer) : duty_at_wait(gate, entry->task);

        survey->duties[i] = (uint8_t)duty;
        survey->counts[duty]++;
        survey->peers |= duty > NONE ? 1U << place_of(transfer) : 0;
        survey->has_device = survey->has_device || (duty > NONE && entry->task->device);
    }
}

/* A start whose wait follows at once need not leave anything to it. The wait keeps its own node,
 * since an event may have been recorded before it, so the start does not wait for long. */
static void hurry(struct ms_draft *draft, struct survey *survey)
{
    struct ms_gate *gate = draft->gate;
    bool offers = false;

    for (size_t i = 0; i < gate->count; i++)
        offers = offers || (survey->duties[i] == SUSPEND &&
                            ms_transfer_of(gate->entries[i].task)->spec.sends);
    if (offers && survey->counts[PUT])
        return;

    for (size_t i = 0; i < gate->count; i++) {
        if (survey->duties[i] != SUSPEND)
            continue;
        survey->duties[i] = MEET;
        gate->entries[i].task->is_dormant = false;
        ms_transfer_of(gate->entries[i].task)->hurried_by = gate;
    }
    survey->counts[MEET] = survey->counts[SUSPEND];
    survey->counts[SUSPEND] = 0;
    draft->attempt.flags |= MS_HURRIED;
}

static enum ms_course plan_check(struct ms_draft *draft, const struct survey *survey)
{
    const struct ms_gate *start = NULL;

    for (size_t i = 0; i < draft->gate->count; i++) {
        const struct ms_transfer *transfer = ms_transfer_of(draft->gate->entries[i].task);
        if (survey->duties[i] == NONE)
            continue;
        if (survey->duties[i] != CHECK || (start && start != transfer->hurried_by))
            return MS_COURSE_GENERAL;
        start = transfer->hurried_by;
        draft->offered += transfer->spec.buffer.bytes;
    }
    ms_attempt_begin(draft, start->entries->task->comm->channel, MS_ATTEMPT_COMPLETION);
    draft->attempt.unfinished = (uintptr_t)&start->copier.slot->counters->has_failed;
    return MS_COURSE_ATTEMPT;
}

/* A capture starts with no cohort, and a gate that replaces another with the one before that. */
static void rewind_cohort(const struct ms_draft *draft, struct ms_channel *channel)
{
    struct ms_cohort *cohort = &channel->cohorts[true];

    if (cohort->capture != draft->capture)
        channel->before_gate = *cohort = (struct ms_cohort){.capture = draft->capture};
    else if (draft->replaces)
        *cohort = channel->before_gate;
    else
        channel->before_gate = *cohort;
}

static void end_cohort(struct ms_cohort *cohort)
{
    *cohort = (struct ms_cohort){.capture = cohort->capture, .id = cohort->id};
}

/* Adds to a peer's field of an array of bits, and gives what it was. */
static unsigned count_up(uint64_t *words, unsigned bits, int peer, unsigned amount)
{
    uint64_t *word = &words[(unsigned)peer * bits / 64];
    const unsigned shift = (unsigned)peer * bits % 64;

    *word += (uint64_t)amount << shift;
    return (unsigned)((*word >> shift) - amount) & ((1U << bits) - 1);
}

static void add_receive(struct ms_draft *draft, struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const struct ms_buffer *buffer = &transfer->spec.buffer;
    struct ms_attempt *attempt = &draft->attempt;
    struct ms_attempt_part *part =
        ms_attempt_add(draft, MS_ROLE_RECEIVE, place_of(transfer), buffer->view, buffer->bytes);

    part->tag = transfer->spec.pattern.tag;
    part->lane = (uint8_t)count_up(&attempt->messages.receives, 8, part->peer, 1);
    for (const struct ms_attempt_part *other = attempt->parts + attempt->sends; other < part;
         other++)
        part->before += other->tag == part->tag && other->peer == part->peer;
    entry->part = attempt->part_count;
}

static bool add_send(struct ms_draft *draft, const struct ms_channel *channel,
                     struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const struct ms_buffer *buffer = &transfer->spec.buffer;
    const int peer = place_of(transfer);
    const unsigned grains = entry->task->forecast.instant ? ms_grains(buffer->bytes) : 0;
    struct ms_attempt *attempt = &draft->attempt;
    struct ms_attempt_part *part =
        entry->task->forecast.instant
            ? ms_attempt_add(draft, MS_ROLE_PUT, peer, buffer->view, buffer->bytes)
            : ms_attempt_offer(draft, channel, peer, buffer->view, buffer->bytes,
                               &transfer->spec.rkey);

    if (!part)
        return false;
    part->tag = transfer->spec.pattern.tag;
    part->lane = (uint8_t)count_up(&attempt->messages.sends, 8, peer, 1);
    part->before = (uint16_t)count_up(attempt->messages.grains, 16, peer, grains);
    entry->part = attempt->part_count;
    return (part->before + grains) * MS_GRAIN <= ms_fifo_bytes(attempt->ranks);
}

/* The sends come first, so that no part moves once it has its number. */
static bool add_messages(struct ms_draft *draft, const struct ms_channel *channel,
                         struct ms_entry *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ms_transfer_of(entries[i]->task)->spec.sends && !add_send(draft, channel, entries[i]))
            return false;
    for (size_t i = 0; i < count; i++)
        if (!ms_transfer_of(entries[i]->task)->spec.sends)
            add_receive(draft, entries[i]);
    return true;
}

static void suspend(struct ms_draft *draft, struct ms_cohort *cohort, struct ms_transfer *transfer)
{
    struct ms_gate *gate = draft->gate;

    if (!cohort->count)
        cohort->id = ms_gate_is_captured(gate) ? gate->ticket : cohort->id + 1;
    transfer->task.is_dormant = true;
    transfer->cohort = gate->cohort.id = cohort->id;
    transfer->ordinal = (uint8_t)cohort->count++;
    cohort->sends_to |= transfer->spec.sends ? 1U << place_of(transfer) : 0;
}

static bool add_starts(struct ms_draft *draft, const struct ms_channel *channel,
                       const struct survey *survey, struct ms_cohort *cohort)
{
    struct ms_gate *gate = draft->gate;
    struct ms_entry *now[MS_PARTS];
    size_t count = 0;

    if (survey->counts[MEET] ? cohort->count : cohort->count + survey->counts[SUSPEND] > MS_PARTS)
        return false;
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_transfer *transfer = ms_transfer_of(gate->entries[i].task);
        if (survey->duties[i] == SUSPEND)
            suspend(draft, cohort, transfer);
        else if (survey->duties[i] == PUT && cohort->sends_to >> place_of(transfer) & 1)
            return false;
        else if (survey->duties[i] != NONE)
            now[count++] = &gate->entries[i];
    }
    if (!add_messages(draft, channel, now, count))
        return false;
    if (!survey->counts[SUSPEND])
        return true;

    gate->cohort.earlier = cohort->ticket;
    gate->cohort.has_sends = cohort->sends_to;
    cohort->ticket = gate->ticket;
    draft->attempt.flags |= (ms_gate_is_captured(gate) ? MS_SUSPENDS : 0) |
                            (cohort->sends_to && survey->counts[PUT] ? MS_FENCES : 0);
    return true;
}

/* The parts are in the order of their starts, whatever that of the requests is. */
static bool add_waits(struct ms_draft *draft, const struct ms_channel *channel,
                      const struct survey *survey, struct ms_cohort *cohort)
{
    struct ms_gate *gate = draft->gate;
    struct ms_entry *in_order[MS_PARTS];

    if (survey->counts[AWAIT] != cohort->count)
        return false;
    memset(in_order, 0, cohort->count * sizeof(struct ms_entry *));
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_transfer *transfer = ms_transfer_of(gate->entries[i].task);
        if (survey->duties[i] == AWAIT && transfer->cohort == cohort->id)
            in_order[transfer->ordinal] = &gate->entries[i];
    }
    for (uint32_t i = 0; i < cohort->count; i++)
        if (!in_order[i])
            return false;
    if (!add_messages(draft, channel, in_order, cohort->count))
        return false;
    draft->attempt.messages.claims = gate->cohort.id = cohort->id;
    end_cohort(cohort);
    return true;
}

/* A graph's kernels cannot see eager dormant transfers, so a channel has only one of the two. */
static bool may_mix(const struct ms_gate *gate, const struct ms_channel *channel,
                    const struct survey *survey)
{
    if (ms_gate_is_captured(gate))
        return !channel->cohorts[false].count;
    return !survey->counts[SUSPEND] || !channel->comm->captured_attempts;
}

/* No task has a peer. A graph still gets an attempt, since an update needs the same nodes. */
static enum ms_course plan_empty(struct ms_draft *draft)
{
    memset(&draft->attempt, 0, ms_attempt_bytes(0));
    return ms_gate_is_captured(draft->gate) ? MS_COURSE_ATTEMPT : MS_COURSE_GENERAL;
}

static bool may_use_channel(const struct ms_draft *draft, const struct ms_channel *channel,
                            const struct survey *survey)
{
    return channel && ms_attempt_has_hope(draft, channel, survey->peers) &&
           may_mix(draft->gate, channel, survey);
}

/* A legacy call leaves nothing dormant, and a kernel takes no message ahead of the engine. */
static bool suits_legacy_call(const struct ms_channel *channel, const struct survey *survey)
{
    if (survey->counts[SUSPEND])
        return false;
    return !survey->counts[MEET] || !ms_board_get(&ms_channel_board(channel)->engine.pending);
}

static bool add_parts(struct ms_draft *draft, const struct ms_channel *channel,
                      const struct survey *survey, struct ms_cohort *cohort)
{
    return survey->counts[AWAIT] ? add_waits(draft, channel, survey, cohort)
                                 : add_starts(draft, channel, survey, cohort);
}

/* What a graph's kernels know a cohort by, or 0 if it is empty. */
static uint32_t id_in_graph(const struct ms_cohort *cohort)
{
    return cohort->count ? (uint32_t)cohort->id : 0;
}

/* The channel's cohort changes only if the gate takes the kernel route. */
static enum ms_course plan_messages(struct ms_draft *draft, struct ms_channel *channel,
                                    struct survey *survey)
{
    const bool is_captured = ms_gate_is_captured(draft->gate);
    const struct ms_cohort before = channel->cohorts[is_captured];
    struct ms_cohort after = before;

    ms_attempt_begin(draft, channel, MS_ATTEMPT_MESSAGES);
    if (draft->is_awaited && !before.count)
        hurry(draft, survey);
    if (ms_gate_is_private(draft->gate) && !suits_legacy_call(channel, survey))
        return MS_COURSE_GENERAL;
    if (!add_parts(draft, channel, survey, &after))
        return MS_COURSE_GENERAL;

    channel->cohorts[is_captured] = after;
    if (!is_captured)
        return draft->attempt.part_count ? MS_COURSE_ATTEMPT : MS_COURSE_QUIET;
    draft->attempt.messages.expects = id_in_graph(&before);
    draft->attempt.messages.leaves = id_in_graph(&after);
    return MS_COURSE_ATTEMPT;
}

static enum ms_course plan_gate(struct ms_draft *draft)
{
    const struct ms_gate *gate = draft->gate;
    struct survey survey = {.peers = 0};

    take_survey(gate, &survey);
    if (survey.counts[UNFIT])
        return MS_COURSE_GENERAL;
    if (survey.counts[CHECK])
        return plan_check(draft, &survey);

    struct ms_channel *channel =
        ms_channel_get(gate->entries->task->comm, gate->copier.device, survey.has_device);
    if (channel && ms_gate_is_captured(gate))
        rewind_cohort(draft, channel);

    if (!survey.peers)
        return plan_empty(draft);
    if (!may_use_channel(draft, channel, &survey))
        return MS_COURSE_GENERAL;
    return plan_messages(draft, channel, &survey);
}

/* The engine wakes the cohort at such a gate. */
static bool forgo(const struct ms_draft *draft, const struct ms_entry *entry)
{
    const struct ms_transfer *transfer = ms_transfer_of(entry->task);
    const struct ms_comm *comm = entry->task->comm;
    struct ms_channel *channel = comm->channel;
    const int source = transfer->spec.pattern.source;
    const bool competes = entry->starts && (source == MPI_ANY_SOURCE || place_of(transfer) >= 0);
    const bool holds = competes && ms_attempt_could_follow(draft, comm);

    if (!channel)
        return holds;

    struct ms_cohort *cohort = &channel->cohorts[ms_gate_is_captured(draft->gate)];
    if (ms_gate_is_captured(draft->gate) && entry == draft->gate->entries)
        rewind_cohort(draft, channel);
    if (holds || (!entry->starts && entry->task->is_dormant && transfer->cohort == cohort->id))
        end_cohort(cohort);
    return holds;
}

static void finish(struct ms_entry *entry, bool is_asked, size_t bytes)
{
    struct ms_task *task = entry->task;
    const struct ms_transfer_spec *spec = &ms_transfer_of(task)->spec;

    ms_buffer_prepared(&spec->buffer);
    if (spec->sends) {
        ms_summary_add(task->name, MS_BYTES_MAPPED, spec->buffer.bytes);
    } else if (is_asked) {
        task->source = spec->pattern.source;
        task->tag = spec->pattern.tag;
        task->bytes = bytes;
    }
    ms_task_finish(task);
    entry->is_taken = true;
}

/* Without a report, all has been done and nobody asks how long the messages were. */
static void conclude(struct ms_gate *gate, enum ms_verdict verdict, const struct ms_report *report)
{
    struct ms_channel *channel = gate->entries->task->comm->channel;

    if (verdict != MS_SUCCEEDED)
        ms_channel_greet(channel);
    for (size_t i = 0; i < gate->count; i++) {
        struct ms_entry *entry = &gate->entries[i];
        const uint64_t done = !entry->part || verdict == MS_DECLINED ? 0
                              : report ? report->parts[entry->part - 1]
                                       : 1;
        if (done)
            finish(entry, report, done - 1);
        if (verdict != MS_SUCCEEDED || !entry->starts || !entry->task->is_dormant)
            continue;
        entry->is_taken = true;
        if (!ms_gate_is_captured(gate))
            ms_dormant_add(channel, ms_transfer_of(entry->task));
    }

    if (gate->entries->starts && verdict != MS_SUCCEEDED)
        ms_dormant_forgo(channel, gate);
    else if (!gate->entries->starts && gate->cohort.id && verdict != MS_DECLINED)
        ms_dormant_release(channel, gate);
}

static void wake(struct ms_task *task)
{
    ms_dormant_wake(task->comm->channel);
}

/* Staging should begin at once, and a snapshot has to. A long copy wants the whole GPU. */
static bool may_defer(const struct ms_task *task)
{
    const struct ms_transfer *transfer = ms_transfer_of(task);

    return !task->forecast.start_launches && task->forecast.bytes <= MS_SPIN_UP_TO &&
           !transfer->spec.snapshot && !transfer->message;
}

const struct ms_kernel_route ms_message_route = {.may_defer = may_defer,
                                                 .plan = plan_gate,
                                                 .forgo = forgo,
                                                 .conclude = conclude,
                                                 .wake = wake,
                                                 .shares_nodes = true};
