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

static void do_work(struct ms_job *job)
{
    struct ms_rma_step *step = MS_CONTAINER(job, struct ms_rma_step, job);

    step->work(step);
    step->working = false; /* our last touch: ms_rma_step_serve() takes it from here */
}

void ms_rma_step_start(struct ms_rma_step *step, void (*work)(struct ms_rma_step *step), bool slow)
{
    step->job.run = do_work;
    step->work = work;
    step->working = true;
    (slow ? ms_worker_submit : do_work)(&step->job);
}

void ms_rma_step_copy(struct ms_rma_step *step, struct ms_view to, struct ms_view from,
                      size_t bytes)
{
    ms_must(ms_copier_add(&step->copier, &(struct ms_copy){to, from, bytes, .shared = to.device}));
}

unsigned ms_rma_step_serve(struct ms_rma_step *step, struct ms_gate *gate)
{
    if (step->working)
        return MS_NEED_ANSWER | MS_NEED_COPIES;
    for (size_t i = 0; i < step->copier.count; i++) {
        step->copier.copies[i].pending = &step->pending;
        ms_gate_copy(gate, step->copier.copies[i]);
    }
    ms_copier_destroy(&step->copier);
    step->copier = (struct ms_copier){0};
    return __atomic_load_n(&step->pending, __ATOMIC_ACQUIRE) ? MS_NEED_COPIES | MS_NEED_HASTE : 0;
}

bool ms_access_reduces(const struct ms_access *access)
{
    const struct ms_reducer *reducer = access->reducer;

    return reducer && reducer->is_ours && access->target.device &&
           access->target.device->has_kernels && access->origin.device == access->target.device &&
           !access->target.layout && !access->origin.layout &&
           reducer->layout->extent == (MPI_Aint)reducer->layout->size &&
           !(((uintptr_t)access->target.at | (uintptr_t)access->origin.at) % reducer->alignment);
}

bool ms_access_computes_on_host(const struct ms_access *access)
{
    return access->compares || (access->reducer && !ms_access_reduces(access));
}

unsigned ms_access_launches(const struct ms_access *access)
{
    return ms_access_computes_on_host(access) || (access->reads && access->writes) ? 2 : 1;
}

static void copy_target(struct ms_access *access, struct ms_view other, bool writes)
{
    for (size_t done = 0, bytes; done < access->bytes; done += bytes) {
        struct ms_view here = access->target;
        struct ms_view there = ms_view_from(other, done);

        bytes = access->bytes - done;
        if (access->by_runs && here.layout) {
            struct ms_location location = ms_locate(here.layout->words, here.skip + done);
            here = (struct ms_view){.at = here.at + location.disp, .device = here.device};
            bytes = MS_MIN(bytes, location.run);
        }
        ms_rma_step_copy(&access->step, writes ? here : there, writes ? there : here, bytes);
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

int ms_access_reserve(struct ms_access *access)
{
    if (access->scratch || !ms_access_computes_on_host(access))
        return MPI_SUCCESS;
    access->scratch = ms_malloc((access->compares ? ARRAYS : EXPECTED) * array_bytes(access));
    return access->scratch
               ? MPI_SUCCESS
               : ms_fail(MPI_ERR_NO_MEM, "no host memory to accumulate %zu bytes", access->bytes);
}

static void queue_reads(struct ms_rma_step *step)
{
    struct ms_access *access = MS_CONTAINER(step, struct ms_access, step);

    if (!access->scratch && !ms_access_computes_on_host(access)) {
        if (access->reads)
            copy_target(access, access->result, false);
        return;
    }
    ms_must(ms_access_reserve(access));
    copy_target(access, array(access, OLD), false);
    ms_rma_step_copy(&access->step, array(access, OPERAND), access->origin, access->bytes);
    if (access->compares)
        ms_rma_step_copy(&access->step, array(access, EXPECTED), access->compare, access->bytes);
}

static void queue_reduction(struct ms_access *access)
{
    uintptr_t origin = (uintptr_t)access->origin.at;
    uintptr_t target = (uintptr_t)access->target.at;

    access->reduction = (struct ms_reduction){.count = element_count(access),
                                              .type = (uint8_t)access->reducer->reduce_type,
                                              .op = (uint8_t)access->reducer->reduce_op,
                                              .mode = MS_REDUCE_ALL,
                                              .sources = 2,
                                              .targets = 1,
                                              .at = {origin, target, target}};
    ms_must(ms_copier_add(&access->step.copier,
                          &(struct ms_copy){.to = {.device = access->target.device},
                                            .bytes = access->bytes,
                                            .reduction = &access->reduction,
                                            .shared = true}));
}

static void queue_writes(struct ms_rma_step *step)
{
    struct ms_access *access = MS_CONTAINER(step, struct ms_access, step);

    if (!access->scratch) {
        if (access->reducer)
            queue_reduction(access);
        else if (access->writes)
            copy_target(access, access->origin, true);
        return;
    }

    char *old = access->scratch;
    char *operand = old + array_bytes(access);
    if (access->reads)
        ms_rma_step_copy(&access->step, access->result, array(access, OLD), access->bytes);
    if (access->reducer) /* every predefined operation commutes */
        ms_must(ms_reducer_combine(access->reducer, old, operand, element_count(access)));
    if (!access->compares || !memcmp(old, array(access, EXPECTED).at, access->bytes))
        copy_target(access, array(access, OPERAND), true);
}

static bool is_slow(const struct ms_access *access)
{
    bool copies_on_host = !access->target.device && ((access->writes && !access->origin.device) ||
                                                     (access->reads && !access->result.device));

    return (access->reducer && !access->reducer->is_ours) ||
           (access->bytes > MS_EAGER_BYTES &&
            (copies_on_host || ms_access_computes_on_host(access)));
}

bool ms_access_serve(struct ms_access *access, struct ms_gate *gate, unsigned *need)
{
    int last = access->writes ? WRITING : READING;

    while (!(*need = ms_rma_step_serve(&access->step, gate)) && access->phase != last) {
        bool begins = access->phase == IDLE;
        if (begins && access->accumulate_lock &&
            (*access->accumulate_lock || atomic_exchange(access->accumulate_lock, true))) {
            *need = MS_NEED_COPIES | MS_NEED_HASTE;
            return false;
        }
        access->phase = begins ? READING : WRITING;
        ms_rma_step_start(&access->step, begins ? queue_reads : queue_writes,
                          is_slow(access) &&
                              (!begins || access->reads || ms_access_computes_on_host(access)));
    }
    if (*need) {
        if (access->phase == last && !(*need & MS_NEED_ANSWER))
            *need = 0; /* the stream can go on behind these copies */
        return false;
    }

    if (access->accumulate_lock)
        *access->accumulate_lock = false;
    free(access->scratch);
    access->scratch = NULL;
    access->phase = IDLE;
    return true;
}
