/* Reads, combines and writes window memory, by queueing copies on a gate. */
#include "config.h"

#include "rma/access.h"

#include "datatype/locate.h"
#include "engine/engine.h"
#include "util/memory.h"

enum {
    IDLE,
    READING,
    WRITING
};

/* The arrays of the scratch memory. */
enum {
    OLD,
    OPERAND,
    EXPECTED,
    ARRAYS
};

bool ms_access_reduces(const struct ms_access *access)
{
    const struct ms_reducer *reducer = access->reducer;

    return reducer && reducer->is_ours && access->target.device &&
           access->origin.device == access->target.device && !access->target.layout &&
           !access->origin.layout && reducer->layout->extent == (MPI_Aint)reducer->layout->size &&
           !(((uintptr_t)access->target.at | (uintptr_t)access->origin.at) % reducer->alignment);
}

static bool computes_on_host(const struct ms_access *access)
{
    return access->compares || (access->reducer && !ms_access_reduces(access));
}

unsigned ms_access_launches(const struct ms_access *access)
{
    return computes_on_host(access) || (access->reads && access->writes) ? 2 : 1;
}

static void copy(struct ms_access *access, struct ms_gate *gate, struct ms_view to,
                 struct ms_view from, size_t bytes)
{
    ms_gate_copy(
        gate,
        (struct ms_copy){
            .to = to, .from = from, .bytes = bytes, .shared = true, .pending = &access->pending});
}

static void copy_target(struct ms_access *access, struct ms_gate *gate, struct ms_view other,
                        bool writes)
{
    for (size_t done = 0, bytes; done < access->bytes; done += bytes) {
        struct ms_view here = access->target;
        struct ms_view there = ms_view_from(other, done);

        bytes = access->bytes - done;
        if (access->by_runs && here.layout) {
            struct ms_spot spot = ms_locate(here.layout->words, here.skip + done);
            here = (struct ms_view){.at = here.at + spot.disp, .device = here.device};
            bytes = MS_MIN(bytes, spot.run);
        }
        copy(access, gate, writes ? here : there, writes ? there : here, bytes);
    }
}

static size_t element_count(const struct ms_access *access)
{
    return access->reducer ? access->bytes / access->reducer->layout->size : 1;
}

static size_t array_bytes(const struct ms_access *access)
{
    return access->reducer ? element_count(access) * (size_t)access->reducer->layout->extent
                           : access->bytes;
}

static struct ms_view array(const struct ms_access *access, int which)
{
    char *at = access->scratch + (size_t)which * array_bytes(access);

    return access->reducer ? ms_view_of_elements(at, element_count(access), access->reducer->layout)
                           : ms_view_of_host(at);
}

static void *allocate(size_t bytes)
{
    void *memory = ms_malloc(bytes);

    if (!memory)
        ms_error_abort(ms_fail(MPI_ERR_NO_MEM, "no host memory to accumulate %zu bytes", bytes));
    return memory;
}

static void queue_reads(struct ms_access *access, struct ms_gate *gate)
{
    if (!computes_on_host(access)) {
        if (access->reads)
            copy_target(access, gate, access->result, false);
        return;
    }
    access->scratch = allocate((access->compares ? ARRAYS : EXPECTED) * array_bytes(access));
    copy_target(access, gate, array(access, OLD), false);
    copy(access, gate, array(access, OPERAND), access->origin, access->bytes);
    if (access->compares)
        copy(access, gate, array(access, EXPECTED), access->compare, access->bytes);
}

static void queue_reduction(struct ms_access *access, struct ms_gate *gate)
{
    uintptr_t origin = (uintptr_t)access->origin.at;
    uintptr_t target = (uintptr_t)access->target.at;

    access->reduction = allocate(sizeof *access->reduction);
    *access->reduction = (struct ms_reduction){.count = element_count(access),
                                               .type = (uint8_t)access->reducer->reduce_type,
                                               .op = (uint8_t)access->reducer->reduce_op,
                                               .mode = MS_REDUCE_ALL,
                                               .sources = 2,
                                               .targets = 1,
                                               .aligned = !((origin | target) % 16),
                                               .at = {origin, target, target}};
    ms_gate_copy(gate, (struct ms_copy){.to = {.device = access->target.device},
                                        .bytes = access->bytes,
                                        .reduction = access->reduction,
                                        .shared = true,
                                        .pending = &access->pending});
}

static void queue_writes(struct ms_access *access, struct ms_gate *gate)
{
    if (!access->scratch) {
        if (access->reducer)
            queue_reduction(access, gate);
        else if (access->writes)
            copy_target(access, gate, access->origin, true);
        return;
    }

    char *old = access->scratch;
    char *operand = old + array_bytes(access);
    if (access->reads)
        copy(access, gate, access->result, array(access, OLD), access->bytes);
    if (access->reducer) /* every predefined operation commutes */
        ms_must(ms_reducer_combine(access->reducer, old, operand, element_count(access)));
    if (!access->compares || !memcmp(old, array(access, EXPECTED).at, access->bytes))
        copy_target(access, gate, array(access, OPERAND), true);
}

static bool has_pending(const struct ms_access *access)
{
    return __atomic_load_n(&access->pending, __ATOMIC_ACQUIRE);
}

bool ms_access_serve(struct ms_access *access, struct ms_gate *gate, unsigned *need)
{
    *need = MS_NEED_COPIES | MS_NEED_HASTE;
    if (access->phase == IDLE) {
        if (access->turnstile && (*access->turnstile || atomic_exchange(access->turnstile, true)))
            return false;
        access->phase = READING;
        queue_reads(access, gate);
    }
    if (access->phase == READING && (!access->writes || !has_pending(access))) {
        access->phase = WRITING;
        queue_writes(access, gate);
    }
    if (access->phase == WRITING)
        *need = 0;
    if (access->phase != WRITING || has_pending(access))
        return false;

    if (access->turnstile)
        *access->turnstile = false;
    free(access->scratch);
    free(access->reduction);
    access->scratch = NULL;
    access->reduction = NULL;
    access->phase = IDLE;
    return true;
}
