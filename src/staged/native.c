/* By default a CUDA-aware MPI gets large contiguous messages in cudaMalloc memory. That is what
 * such MPIs do well: small messages are quicker through our staging, and datatypes, pool memory and
 * reductions are where they are slow or crash. */
#include "config.h"

#include "staged/native.h"

#include <dlfcn.h>
#include <string.h>

#include "device/cpu.h"
#include "engine/engine.h"
#include "util/log.h"

enum {
    NATIVE_FROM = 32 << 10
};

static bool mpi_is_aware(void)
{
    static atomic_int known; /* 1 or -1 */

    if (!known) {
        void *symbol = dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
        int (*query)(void);
        memcpy(&query, &symbol, sizeof query);
        known = query && query() ? 1 : -1;
        ms_info("the MPI is %sCUDA-aware", known > 0 ? "" : "not ");
    }
    return known > 0;
}

static bool shadow_suits(const struct ms_shadow *shadow, bool always)
{
    if (!shadow->count)
        return true;

    const struct ms_buffer *buffer = &shadow->pieces->buffer;
    return shadow->device->ops != &ms_backend_cpu &&
           (always ||
            (buffer->memory.exportable && !buffer->view.layout && buffer->bytes >= NATIVE_FROM));
}

bool ms_native_suits(const struct ms_staged *staged)
{
    const struct ms_call *call = &staged->call;
    bool always = ms_settings.native.value == MS_ON;
    bool is_message =
        staged->flags & MS_STAGE_MESSAGE && call->verb != MS_BSEND && call->verb != MS_REPLACE;
    bool is_collective = ms_verb_has(call->verb, MS_COLLECTIVE);

    if (!shadow_suits(&staged->send, always) || !shadow_suits(&staged->recv, always))
        return false;
    if (always)
        return staged->flags & MS_STAGE_MESSAGE || is_collective;
    /* Our progress thread would drive the MPI's own copies, which can be stuck while a stream
     * waits. */
    return ms_settings.native.value == MS_AUTO && is_message && !ms_engine.ever_enqueued &&
           mpi_is_aware();
}
