/* Shares requests out among the blocks of a launch. */
#include "config.h"

#include "matched/launch.h"

#include <string.h>

#include "util/summary.h"

enum {
    CELL_BYTES_PER_BLOCK = MS_THREADS * MS_VECTOR_BYTES,
    PIECE_BYTES_PER_BLOCK = 32 << 10,
    MOST_SHARES = 256
};

/* Spinning grids that together cover every SM keep a peer's kernel from starting. */
static unsigned most_blocks(const struct ms_place *place)
{
    const unsigned all = place->blocks ? place->blocks : place->device->blocks;

    return MS_MAX(all * 2 / 7 / ms_endpoint_sharers(place->device), 1);
}

static unsigned shares_of(const struct ms_matched *matched, const struct ms_prequest_launch *launch)
{
    const struct ms_prequest *prequest = &matched->prequest;
    const bool starts = launch->verb == MS_PREQUEST_START;
    const struct ms_lane_layout *lane = starts ? &prequest->out : &prequest->in;
    const bool copies =
        starts ? prequest->targets && !(prequest->sends && prequest->partitions) : !prequest->sends;
    const unsigned each = lane->pieces ? PIECE_BYTES_PER_BLOCK : CELL_BYTES_PER_BLOCK;

    if (launch->partitions)
        return MS_MIN(launch->partitions, MOST_SHARES);
    return copies && lane->bytes ? MS_MIN((lane->bytes - 1) / each + 1, MOST_SHARES) : 1;
}

static int launch_on(struct ms_matched *const *sides, size_t count,
                     struct ms_prequest_launch *launch, const struct ms_place *place)
{
    const bool waits = launch->verb == MS_PREQUEST_WAIT;
    const unsigned most = waits ? most_blocks(place) : place->device->blocks;
    unsigned shares = 0;

    /* A second share would cost a block another fence. */
    for (launch->count = 0; launch->count < count; launch->count++) {
        shares += MS_MIN(shares_of(sides[launch->count], launch), waits ? most : MOST_SHARES);
        launch->ends[launch->count] = (uint16_t)shares;
        launch->prequests[launch->count] = (uintptr_t)sides[launch->count]->on_device->at;
    }

    const struct ms_kernel kernel = {.prequests = launch,
                                     .blocks = MS_MIN(shares, most),
                                     .capture = place->capture,
                                     .is_start = launch->verb == MS_PREQUEST_START};
    return place->device->ops->launch(place->device, place->queue, &kernel);
}

static void count_start(const struct ms_matched *matched)
{
    const char *name = matched->task->name;
    const size_t sent = (size_t)matched->prequest.targets * matched->prequest.out.bytes;

    if (matched->route != MS_MATCHED_DIRECT)
        return;
    ms_summary_add(name, MS_BY_KERNELS, 1);
    ms_summary_add(name, MS_BYTES_MAPPED, sent);
    ms_summary_add(name, MS_BYTES_RELAYED, sent);
}

/* ---- On a stream ---- */

int ms_matched_check_place(const struct ms_matched *matched, const struct ms_place *place)
{
    if (place->is_grouped)
        return ms_fail(MPI_ERR_REQUEST, "a group takes no matched request, whose starts are one "
                                        "launch as they are; end the group first");
    if (place->device != matched->device && ms_matched_is_run_by_kernels(matched))
        return ms_fail(MPI_ERR_BUFFER, "the request was matched for another GPU than its stream's");
    return MPI_SUCCESS;
}

static void leave_graph(void *matched)
{
    ms_matched_release(matched);
}

static int join_graph(struct ms_matched *matched, const struct ms_place *place)
{
    if (matched->capture == place->capture)
        return MPI_SUCCESS;

    int err = place->device->ops->bind(place->device, place->queue, leave_graph, matched);
    if (err)
        return err;
    matched->refs++;
    matched->capture = place->capture;
    return MPI_SUCCESS;
}

int ms_matched_enqueue(struct ms_matched *const *sides, size_t count, enum ms_prequest_verb verb,
                       const struct ms_place *place)
{
    static _Atomic uint64_t tickets;
    struct ms_prequest_launch launch = {place->capture ? 0 : ++tickets, .verb = verb};
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < count && place->capture && !err; i++)
        err = join_graph(sides[i], place);
    if (count && !err)
        err = launch_on(sides, count, &launch, place);
    for (size_t i = 0; i < count && !err; i++) {
        if (launch.ticket)
            sides[i]->ticket = launch.ticket;
        if (verb != MS_PREQUEST_START)
            continue;
        sides[i]->is_done = false;
        count_start(sides[i]);
    }
    return err;
}

/* ---- In a legacy call ---- */

static int run_on_device(struct ms_matched *const *sides, size_t count,
                         struct ms_prequest_launch *launch, uint64_t *answers)
{
    struct ms_place place = {.device = (*sides)->device};
    struct ms_block *pinned;

    int err = ms_pool_get(&place.device->pinned, MS_LAUNCH_PREQUESTS * sizeof *answers, &pinned);
    if (err)
        return err;
    if ((err = ms_device_get_queue(place.device, &place.queue)))
        goto release_pinned;

    launch->answers = (uintptr_t)memset(pinned->at, 0, count * sizeof *answers);
    err = launch_on(sides, count, launch, &place);
    err = err ? err : place.device->ops->synchronize(place.device, place.queue);
    memcpy(answers, pinned->at, count * sizeof *answers);
    ms_device_put_queue(place.device, place.queue);

release_pinned:
    ms_block_release(pinned);
    return err;
}

static int run(struct ms_matched *const *sides, size_t count, struct ms_prequest_launch launch,
               uint64_t *answers)
{
    int err = MPI_SUCCESS;

    for (size_t first = 0, end = 0; first < count && !err; first = end) {
        while (end < count && sides[end]->device == sides[first]->device)
            end++;
        err = run_on_device(sides + first, end - first, &launch, answers + first);
    }
    return err;
}

int ms_matched_start(struct ms_matched *const *sides, size_t count)
{
    uint64_t answers[MS_LAUNCH_PREQUESTS];

    for (size_t i = 0; i < count; i++) {
        ms_buffer_sync_memops(&sides[i]->input);
        ms_buffer_sync_memops(&sides[i]->output);
        sides[i]->is_done = false;
        count_start(sides[i]);
    }
    return run(sides, count, (struct ms_prequest_launch){.verb = MS_PREQUEST_START}, answers);
}

int ms_matched_test(struct ms_matched *const *sides, size_t count)
{
    const struct ms_prequest_launch test = {.verb = MS_PREQUEST_TEST};
    struct ms_matched *due[MS_LAUNCH_PREQUESTS] = {NULL};
    uint64_t answers[MS_LAUNCH_PREQUESTS];
    size_t tested = 0;
    size_t shared = 0;

    for (size_t i = 0; i < count; i++)
        if (!sides[i]->is_done && ms_matched_is_off_stream(sides[i]))
            due[tested++] = sides[i];

    int err = run(due, tested, test, answers);
    for (size_t i = 0; i < tested && !err; i++) {
        struct ms_matched *matched = due[i];

        matched->has_failed = !answers[i] && ms_matched_is_released(matched);
        matched->is_done = answers[i] || matched->has_failed;
        if (answers[i] && shares_of(matched, &test) > 1)
            due[shared++] = matched;
    }
    return err ? err
               : run(due, shared, (struct ms_prequest_launch){.verb = MS_PREQUEST_WAIT}, answers);
}

static int run_on_partitions(struct ms_matched *matched, enum ms_prequest_verb verb, int first,
                             int last, uint64_t *answer)
{
    const struct ms_prequest_launch launch = {.verb = verb,
                                              .first_partition = (uint32_t)first,
                                              .partitions = (uint32_t)(last - first + 1)};

    *answer = 0;
    return run(&matched, 1, launch, answer);
}

int ms_matched_ready(struct ms_matched *matched, int first, int last)
{
    uint64_t refusal;

    ms_buffer_sync_memops(&matched->input);

    int err = run_on_partitions(matched, MS_PREQUEST_READY, first, last, &refusal);
    if (err || !refusal)
        return err;
    return ms_matched_is_released(matched)
               ? ms_matched_explain(matched)
               : ms_fail((int)refusal, "one of partitions %d to %d is ready already", first, last);
}

int ms_matched_arrived(struct ms_matched *matched, int partition, int *flag)
{
    uint64_t has_arrived = 0;

    int err =
        ms_matched_is_off_stream(matched)
            ? run_on_partitions(matched, MS_PREQUEST_ARRIVED, partition, partition, &has_arrived)
            : MPI_SUCCESS;
    *flag = has_arrived != 0;
    return err || has_arrived || !ms_matched_is_released(matched) ? err
                                                                  : ms_matched_explain(matched);
}
