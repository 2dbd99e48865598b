/* Collectives among many ranks, in which each passes the blocks of others on. They go through a
 * packed copy in host memory. */
#include "config.h"

#include "coll/algorithm.h"

/* Blocks in a row, of which the last may be short or empty. Places go round. */
struct row {
    struct ms_schedule *schedule;
    struct ms_team team; /* that passes them */
    struct ms_view host;
    size_t each, bytes;
    int places;
};

static struct row make_row(struct ms_schedule *schedule, int places)
{
    size_t each = schedule->plan->bytes;
    size_t bytes = each * (size_t)places;
    struct ms_view host = ms_schedule_scratch(schedule, bytes, true);

    return (struct row){schedule, schedule->all, host, each, bytes, places};
}

static size_t start_of(const struct row *row, long place)
{
    return MS_MIN(row->each * (size_t)place, row->bytes);
}

/* Sends or receives so many places: one message, or two if they go round. */
static void pass(const struct row *row, bool sends, long peer, long first, long count)
{
    first = (first % row->places + row->places) % row->places;
    for (long end; count; count -= end - first, first = 0) {
        end = MS_MIN(first + count, row->places);
        size_t bytes = start_of(row, end) - start_of(row, first);
        if (bytes)
            (sends ? ms_schedule_send
                   : ms_schedule_receive)(row->schedule, ms_team_rank(row->team, peer),
                                          ms_view_from(row->host, start_of(row, first)), bytes);
    }
}

/* One step takes blocks that follow each other on both sides. */
static void copy_block(struct ms_schedule *schedule, struct ms_view to, struct ms_view from)
{
    struct ms_step *last = schedule->length ? &schedule->steps[schedule->length - 1] : NULL;

    if (last && last->kind == MS_STEP_COPY && !to.layout && !from.layout && !last->to.layout &&
        !last->from.layout && last->to.at + last->size == to.at &&
        last->from.at + last->size == from.at && last->from.device == from.device)
        last->size += schedule->plan->bytes;
    else
        ms_schedule_copy(schedule, to, from, schedule->plan->bytes);
}

static struct ms_view block_at(const struct row *row, long place)
{
    return ms_view_from(row->host, start_of(row, (place + row->places) % row->places));
}

/* The block for a rank goes to its place, counted from origin. */
static void load(const struct row *row, int origin)
{
    const struct ms_plan *plan = row->schedule->plan;

    for (const struct ms_end *end = plan->sends; end < plan->sends + plan->send_count; end++)
        copy_block(row->schedule, block_at(row, end->peer - origin),
                   ms_collective_source(row->schedule->task, end));
    ms_schedule_fence(row->schedule);
}

static void load_own(const struct row *row, int place)
{
    const struct ms_plan *plan = row->schedule->plan;

    if (plan->send_count)
        copy_block(row->schedule, block_at(row, place),
                   ms_collective_source(row->schedule->task, plan->sends));
    ms_schedule_fence(row->schedule);
}

/* The block from a rank is at its place, counted from origin in this direction. */
static void store(const struct row *row, int origin, int direction)
{
    const struct ms_plan *plan = row->schedule->plan;

    ms_schedule_fence(row->schedule);
    for (const struct ms_end *end = plan->receives; end < plan->receives + plan->receive_count;
         end++)
        copy_block(row->schedule, end->buffer.view,
                   block_at(row, (long)(end->peer - origin) * direction));
}

static void estimate(struct ms_collective *collective)
{
    struct ms_task *task = &collective->task;
    const struct ms_plan *plan = collective->plan;
    size_t bytes = plan->bytes * MS_MAX(plan->send_count, plan->receive_count);

    for (size_t i = 0; i < plan->send_count; i++)
        task->estimate.start_launches |= plan->sends[i].buffer.view.device && !plan->sends[i].early;
    task->estimate.wait_launches = 1;
    task->estimate.blocks = ms_copier_blocks(task->device, bytes, true);
    task->estimate.bytes = bytes;
    task->estimate.outlasts = true;
    ms_task_reserve(task, &task->device->pinned, bytes);
}

/* ---- Binomial trees ---- */

/* This rank's place from the root, how far below it its parent is, and the ranks under it and
 * itself.
 */
struct branch {
    int self, place, size;
    long reach;
};

static struct branch find_branch(struct ms_team team, int root)
{
    struct branch branch = {team.self, (team.self - root + team.size) % team.size, .reach = 1};

    while (branch.reach < team.size && !(branch.place & branch.reach))
        branch.reach *= 2;
    branch.size = (int)MS_MIN(branch.reach, team.size - branch.place);
    return branch;
}

/* This rank's block is at the place own. */
static void scatter(const struct row *row, struct branch branch, int own)
{
    if (branch.place)
        pass(row, false, branch.self - branch.reach, own, branch.size);
    ms_schedule_fence(row->schedule);
    for (long reach = branch.reach / 2; reach; reach /= 2)
        if (reach < branch.size)
            pass(row, true, branch.self + reach, own + reach, MS_MIN(reach, branch.size - reach));
}

static void build_scatter(struct ms_schedule *schedule)
{
    struct branch branch = find_branch(schedule->all, schedule->plan->root);
    struct row row = make_row(schedule, branch.size);

    load(&row, branch.self);
    scatter(&row, branch, 0);
    store(&row, schedule->plan->root, 1);
}

static void build_gather(struct ms_schedule *schedule)
{
    struct branch branch = find_branch(schedule->all, schedule->plan->root);
    struct row row = make_row(schedule, branch.size);

    load_own(&row, 0);
    for (long reach = 1; reach < branch.size; reach *= 2)
        pass(&row, false, branch.self + reach, reach, MS_MIN(reach, branch.size - reach));
    store(&row, branch.self, 1);
    if (branch.place)
        pass(&row, true, branch.self - branch.reach, 0, branch.size);
}

const struct ms_algorithm ms_algorithm_scatter = {estimate, build_scatter};
const struct ms_algorithm ms_algorithm_gather = {estimate, build_gather};

/* ---- To all ranks ---- */

/* Bruck's: in each round a rank doubles what it has from its own place on. The one at has_all, if
 * that is a place, gets nothing. */
static void allgather(const struct row *row, int own, int has_all)
{
    int self = row->team.self;

    for (long reach = 1; reach < row->places; reach *= 2) {
        long count = MS_MIN(reach, row->places - reach);

        ms_schedule_fence(row->schedule);
        if (own != has_all)
            pass(row, false, self + reach, own + reach, count);
        if ((own - reach + row->places) % row->places != has_all)
            pass(row, true, self - reach, own, count);
    }
}

static void build_allgather(struct ms_schedule *schedule)
{
    struct row row = make_row(schedule, schedule->all.size);

    load_own(&row, schedule->all.self);
    allgather(&row, schedule->all.self, -1);
    store(&row, 0, 1);
}

/* Where a node's ranks follow each other, the network brings it each block once. */
static void build_ring(struct ms_schedule *schedule)
{
    struct row row = make_row(schedule, schedule->all.size);
    int self = schedule->all.self;

    load_own(&row, self);
    for (int round = 0; round < row.places - 1; round++) {
        pass(&row, false, self - 1, self - round - 1, 1);
        pass(&row, true, self + 1, self - round, 1);
        ms_schedule_fence(schedule);
    }
    store(&row, 0, 1);
}

void ms_team_spread(struct ms_schedule *schedule, struct ms_team team, int root,
                    struct ms_view view, size_t bytes)
{
    struct branch branch = find_branch(team, root);
    struct row row = {schedule, team, view, (bytes - 1) / (size_t)team.size + 1, bytes, team.size};

    scatter(&row, branch, branch.place);
    allgather(&row, branch.place, 0);
    ms_schedule_fence(schedule);
}

/* Copies the places that have a bit set out of a row and into a packed one, or back. */
static int sift(const struct row *row, const struct row *packed, long bit, bool out)
{
    int count = 0;

    for (long place = bit; place < row->places; place += 2 * bit) {
        long run = MS_MIN(bit, row->places - place);
        struct ms_view views[] = {block_at(row, place), block_at(packed, count)};

        ms_schedule_copy(row->schedule, views[out], views[!out], (size_t)run * row->each);
        count += (int)run;
    }
    return count;
}

/* Bruck's all-to-all: a block makes one hop for each bit of its distance. */
static void build_alltoall(struct ms_schedule *schedule)
{
    struct ms_team all = schedule->all;
    struct row row = make_row(schedule, all.size);
    struct row out = make_row(schedule, all.size / 2);
    struct row in = make_row(schedule, all.size / 2);

    load(&row, all.self);
    for (long bit = 1; bit < all.size; bit *= 2) {
        int count = sift(&row, &out, bit, true);

        pass(&in, false, all.self - bit, 0, count);
        pass(&out, true, all.self + bit, 0, count);
        ms_schedule_fence(schedule);
        sift(&row, &in, bit, false);
    }
    store(&row, all.self, -1);
}

const struct ms_algorithm ms_algorithm_allgather = {estimate, build_allgather};
const struct ms_algorithm ms_algorithm_ring = {estimate, build_ring};
const struct ms_algorithm ms_algorithm_alltoall = {estimate, build_alltoall};
