/* Counts holds on handles. */
#include "config.h"

#include "util/hold.h"

#include "util/error.h"
#include "util/memory.h"
#include "util/runtime.h"
#include "util/worker.h"

struct ms_hold {
    struct ms_job job;
    enum ms_hold_kind kind;
    uint64_t key;
    int holds, frees;
};

static struct ms_lock lock = {.rank = MS_LOCK_TABLE};
static struct ms_map held[MS_HOLD_KINDS];

static void free_handle(enum ms_hold_kind kind, uint64_t key)
{
    if (kind == MS_HOLD_TYPE)
        PMPI_Type_free(&(MPI_Datatype){(MPI_Datatype)(uintptr_t)key});
    else if (kind == MS_HOLD_OP)
        PMPI_Op_free(&(MPI_Op){(MPI_Op)(uintptr_t)key});
    else
        PMPI_Comm_free(&(MPI_Comm){(MPI_Comm)(uintptr_t)key});
}

/* A delete callback may communicate, or wait for a stream. */
static void free_put_off(struct ms_job *job)
{
    struct ms_hold *hold = MS_CONTAINER(job, struct ms_hold, job);

    while (hold->frees--)
        free_handle(hold->kind, hold->key);
    free(hold);
}

static int find_or_add(enum ms_hold_kind kind, uint64_t key, struct ms_hold **out)
{
    struct ms_hold *hold = ms_map_get(&held[kind], key);

    if (!hold) {
        if (!(hold = ms_malloc(sizeof *hold)))
            return ms_fail(MPI_ERR_NO_MEM, "no host memory to hold a handle");
        *hold = (struct ms_hold){.job.run = free_put_off, .kind = kind, .key = key};
        int err = ms_map_put(&held[kind], key, hold);
        if (err) {
            free(hold);
            return err;
        }
    }
    hold->holds++;
    *out = hold;
    return MPI_SUCCESS;
}

int ms_holds_add(struct ms_holds *holds, enum ms_hold_kind kind, uint64_t key)
{
    int err = ms_make_room(&holds->items, &holds->room, holds->count, sizeof(struct ms_hold *));
    if (err)
        return err;

    ms_lock(&lock);
    err = find_or_add(kind, key, &holds->items[holds->count]);
    ms_unlock(&lock);
    holds->count += !err;
    return err;
}

void ms_holds_release(struct ms_holds *holds)
{
    for (size_t i = 0; i < holds->count; i++) {
        struct ms_hold *hold = holds->items[i];

        ms_lock(&lock);
        bool last = --hold->holds == 0;
        if (last)
            ms_map_remove(&held[hold->kind], hold->key);
        ms_unlock(&lock);
        if (last && hold->frees && ms_runtime_is_threaded)
            ms_worker_submit(&hold->job);
        else if (last)
            free_put_off(&hold->job);
    }
    free(holds->items);
    *holds = (struct ms_holds){0};
}

bool ms_hold_exists(enum ms_hold_kind kind, uint64_t key)
{
    return ms_map_get(&held[kind], key);
}

bool ms_hold_defer_free(enum ms_hold_kind kind, uint64_t key)
{
    ms_lock(&lock);
    struct ms_hold *hold = ms_map_get(&held[kind], key);
    if (hold)
        hold->frees++;
    ms_unlock(&lock);
    return hold;
}

void ms_hold_close(void)
{
    for (int kind = 0; kind < MS_HOLD_KINDS; kind++)
        ms_map_clear(&held[kind], free);
}
