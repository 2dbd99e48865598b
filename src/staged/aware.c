/* Such an MPI gets what it is known to do well, and only in cudaMalloc memory. Datatypes in
 * messages, pool memory and nonblocking collectives are where it is slow or crashes. */
#include "config.h"

#include "staged/aware.h"

#include "coll/half_op.h"
#include "coll/reducer.h"
#include "device/cpu.h"
#include "device/cuda.h"
#include "engine/native.h"
#include "util/settings.h"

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

bool ms_aware_takes(const struct ms_staged *staged, const struct ms_parts *parts)
{
    bool always = ms_settings.native.value == MS_ON;
    bool is_message = staged->flags & MS_STAGE_MESSAGE;
    /* An op of ours in its hands would read device memory from the host. */
    bool suits =
        is_message || (ms_verb_has(staged->call.verb, MS_COLLECTIVE) &&
                       ms_half_op(staged->call.op, staged->call.send.type) == staged->call.op);

    for (const struct ms_piece *piece = staged->pieces; piece < staged->pieces + staged->count;
         piece++)
        suits = suits && piece->shadow->device->ops != &ms_backend_cpu &&
                !piece->shadow->made_count && !piece->buffer.view.is_mixed &&
                (always || piece->buffer.memory.exportable);
    if (staged->flags & MS_STAGE_UNAWARE)
        return false;
    if (!suits || !staged->count)
        return suits;
    if (!always)
        suits =
            ms_settings.native.value == MS_AUTO &&
            ms_native_is_safe(staged->call.timing == MS_BLOCKING) &&
            (is_message ? suits_as_message(staged) : suits_as_collective(&staged->call, parts)) &&
            ms_native_cuda_support(&staged->pieces->buffer) >=
                (is_message ? MS_AWARE_IN_MESSAGES : MS_AWARE);
    if (suits)
        ms_cuda_lend_context(staged->pieces->shadow->device);
    return suits;
}
