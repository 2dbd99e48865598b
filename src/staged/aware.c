/* Such an MPI gets what it is known to do well, and only in cudaMalloc memory. Datatypes in
 * messages, pool memory and nonblocking collectives are where it is slow or crashes. */
#include "config.h"

#include "staged/aware.h"

#include "coll/half_op.h"
#include "coll/reducer.h"
#include "device/cuda.h"
#include "engine/native.h"
#include "util/log.h"
#include "util/settings.h"
#include "util/summary.h"

enum {
    MESSAGES_FROM = 32 << 10 /* smaller ones are quicker through our staging */
};

static bool suits_as_message(const struct ms_staged *staged)
{
    bool suits = staged->call.verb != MS_BSEND && staged->call.verb != MS_REPLACE;

    for (const struct ms_piece *piece = staged->pieces; piece < staged->pieces + staged->count;
         piece++)
        suits = suits && !piece->buffer.view.layout && piece->buffer.bytes >= MESSAGES_FROM;
    return suits;
}

/* Lengths play no part: they may differ among the ranks, and UCC needs one kind of memory on all.
 */
static bool suits_as_collective(const struct ms_call *call, const struct ms_parts *parts)
{
    if (call->timing != MS_BLOCKING)
        return false;
    if (ms_verb_has(call->verb, MS_REDUCES))
        return call->verb != MS_REDUCE_SCATTER && ms_reducer_has(call->op, call->send.type);
    return !(parts->in_place && ms_verb_has(call->verb, MS_PERSONALIZED));
}

static bool can_take(const struct ms_staged *staged)
{
    /* An op of ours in its hands would read device memory from the host. */
    bool can = staged->flags & MS_STAGE_MESSAGE ||
               (ms_verb_has(staged->call.verb, MS_COLLECTIVE) &&
                ms_half_op(staged->call.op, staged->call.send.type) == staged->call.op);

    for (const struct ms_piece *piece = staged->pieces; piece < staged->pieces + staged->count;
         piece++)
        can = can && piece->shadow->device->ops->is_known_to_mpi && !piece->shadow->made_count &&
              !piece->buffer.view.is_mixed &&
              (ms_settings.native.value == MS_ON || piece->buffer.memory.exportable);
    return can && !(staged->flags & MS_STAGE_UNAWARE);
}

static bool does_well(const struct ms_staged *staged, const struct ms_parts *parts)
{
    bool is_message = staged->flags & MS_STAGE_MESSAGE;

    return (is_message ? suits_as_message(staged) : suits_as_collective(&staged->call, parts)) &&
           ms_native_cuda_support(&staged->pieces->buffer) >=
               (is_message ? MS_AWARE_IN_MESSAGES : MS_AWARE);
}

static struct ms_device *device_of(const struct ms_staged *staged)
{
    return staged->pieces->shadow->device;
}

/* Like the other columns, the bytes are those that this rank contributes. */
static void count_start(const struct ms_staged *staged)
{
    bool is_only_kept =
        staged->flags & MS_STAGE_BOTH_WAYS && !(staged->flags & MS_STAGE_ONE_BUFFER);

    ms_trace("%s: the MPI gets the device memory", staged->call.name);
    for (const struct ms_piece *piece = staged->pieces; piece < staged->pieces + staged->count;
         piece++)
        if (piece->in && !(piece->out && is_only_kept))
            ms_summary_add(staged->call.name, MS_BYTES_MPI, piece->buffer.bytes);
}

bool ms_aware_takes(struct ms_staged *staged, const struct ms_call *call,
                    const struct ms_parts *parts, bool keeps)
{
    bool always = ms_settings.native.value == MS_ON;
    bool blocks = call->timing == MS_BLOCKING;

    if (ms_settings.native.value == MS_OFF || !can_take(staged) ||
        !(always || (ms_native_is_allowed(blocks) && does_well(staged, parts))))
        return false;
    ms_cuda_lend_context(device_of(staged));
    if (!keeps && (always || !ms_native_may_be_overtaken(blocks))) {
        ms_summary_add(call->name, MS_CALLS, !(staged->flags & MS_STAGE_SIDE));
        if (call->timing != MS_PERSISTENT) /* whose starts are the MPI's alone */
            count_start(staged);
        return true;
    }

    if (call->timing == MS_PERSISTENT) {
        staged->may_be_native = staged->flags & MS_STAGE_MESSAGE;
    } else if (ms_native_begin(device_of(staged), blocks)) {
        staged->is_native = staged->owes_native_end = true;
        count_start(staged);
        ms_staged_drop_shadows(staged, call);
    }
    return false;
}

void ms_aware_decide_start(struct ms_staged *staged)
{
    if (staged->may_be_native && !staged->owes_native_end)
        staged->owes_native_end = ms_native_begin(device_of(staged), false);
    staged->is_native = staged->owes_native_end;
    if (staged->is_native)
        count_start(staged);
}

void ms_aware_has_started(struct ms_staged *staged)
{
    staged->owes_native_end = false;
    ms_native_request_activate(&staged->native);
}
