/* Such an MPI gets what it is known to do well, and only in cudaMalloc memory. Datatypes in
 * messages, pool memory and nonblocking collectives are where it is slow or crashes. */
#include "config.h"

#include "staged/aware.h"

#include <dlfcn.h>
#include <string.h>

#include "coll/reducer.h"
#include "device/cpu.h"
#include "engine/engine.h"
#include "util/log.h"

enum {
    MESSAGES_FROM = 32 << 10, /* smaller ones are quicker through our staging */
    MPICH_CUDA = 0            /* MPIX_GPU_SUPPORT_CUDA */
};

/* MPICH has both queries, and in some builds of 3.4 the second fails an assertion. */
static bool ask_mpi(void)
{
    int (*general)(int kind, int *is_supported) =
        __extension__(int (*)(int, int *)) dlsym(RTLD_NEXT, "MPIX_GPU_query_support");
    int (*for_cuda)(void) =
        __extension__(int (*)(void)) dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
    int is_supported = 0;

    if (general)
        return !general(MPICH_CUDA, &is_supported) && is_supported;
    return for_cuda && for_cuda();
}

static bool mpi_is_aware(void)
{
    static atomic_int known; /* 1 or -1 */

    if (!known) {
        known = ask_mpi() ? 1 : -1;
        ms_info("the MPI is %sCUDA-aware", known > 0 ? "" : "not ");
    }
    return known > 0;
}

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
    bool suits = is_message || ms_verb_has(staged->call.verb, MS_COLLECTIVE);

    for (const struct ms_piece *piece = staged->pieces; piece < staged->pieces + staged->count;
         piece++)
        suits = suits && piece->shadow->device->ops != &ms_backend_cpu &&
                !piece->shadow->made_count && !piece->buffer.view.is_mixed &&
                (always || piece->buffer.memory.exportable);
    if (always || !suits)
        return suits;

    /* Our progress thread would drive the MPI's own copies, which can be stuck while a stream
     * waits. */
    return ms_settings.native.value == MS_AUTO && !ms_engine.ever_enqueued &&
           (is_message ? suits_as_message(staged) : suits_as_collective(&staged->call, parts)) &&
           mpi_is_aware();
}
