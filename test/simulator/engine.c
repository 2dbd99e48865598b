/* Stands for the engine and for point-to-point transfers. Each turn goes to a random rank that has
 * something to do, which may put off its deliveries, its copies and its offloaded work. */
#include "simulator.h"

#include "device/cpu.h"
#include "device/guarded.h"
#include "engine/engine.h"
#include "util/memory.h"

/* A send or a receive that has been posted. */
struct post {
    struct ms_link link;
    struct ms_transfer *transfer; /* NULL for a send that is complete already */
    struct post *send;            /* that a receive has matched */
    struct ms_pattern pattern;
    struct ms_view view;
    size_t bytes;
    char data[];
};

struct rank {
    struct ms_task *task;
    struct ms_gate *gate;
    bool awake, started, waits;
    bool forswore_copies; /* it has told its gate that no more are to come */
    long messages, bytes; /* that it has sent */
    struct ms_list matched;
    struct ms_copy *copies;
    size_t copy_count, copy_room;
};

static struct rank ranks[MOST_RANKS];
static struct ms_list sends[MOST_RANKS][MOST_RANKS],
    receives[MOST_RANKS][MOST_RANKS]; /* to, from */
static int awake[MOST_RANKS], awake_count;
static long unmatched;
static struct counts counts;

// NOLINTBEGIN(bugprone-reserved-identifier)
void __real_ms_copy_on_host(struct ms_view to, struct ms_view from, size_t bytes);
int __real_ms_reducer_open(MPI_Op op, MPI_Datatype type, struct ms_reducer *reducer);
int __real_ms_reducer_combine(const struct ms_reducer *reducer, char *in, char *inout,
                              size_t count);
// NOLINTEND(bugprone-reserved-identifier)

static void wake(int rank)
{
    if (!ranks[rank].awake)
        awake[awake_count++] = rank;
    ranks[rank].awake = true;
}

/* As a device would, for memory of either kind. A device holds no lock. */
static void copy(struct ms_view to, struct ms_view from, size_t bytes)
{
    bool locked = ms_lock_is_held(MS_LOCK_ENGINE);

    to.at = to.device ? ms_guarded_open((uintptr_t)to.at) : to.at;
    from.at = from.device ? ms_guarded_open((uintptr_t)from.at) : from.at;
    if (locked)
        ms_engine_unlock();
    __real_ms_copy_on_host(to, from, bytes);
    if (locked)
        ms_engine_lock();
}

static void post(bool is_send, struct ms_transfer *transfer, const struct ms_pattern *pattern,
                 struct ms_view view, size_t bytes)
{
    int to = is_send ? pattern->source : current;
    int from = is_send ? current : pattern->source;
    struct ms_list *others = is_send ? &receives[to][from] : &sends[to][from];
    struct post *own = malloc(sizeof *own + (transfer ? 0 : bytes));

    CHECK(own && pattern->source >= 0 && pattern->source < trial.ranks);
    *own = (struct post){.transfer = transfer, .pattern = *pattern, .view = view, .bytes = bytes};
    if (!transfer)
        copy(own->view = ms_view_of_host(own->data), view, bytes);
    if (is_send) {
        counts.messages++;
        ranks[from].messages++;
        ranks[from].bytes += (long)bytes;
        counts.most_messages = MS_MAX(counts.most_messages, ranks[from].messages);
        counts.most_bytes = MS_MAX(counts.most_bytes, ranks[from].bytes);
        counts.network_bytes += node_of[from] == node_of[to] ? 0 : (long)bytes;
    }

    MS_EACH(link, others) {
        struct post *other = MS_CONTAINER(link, struct post, link);
        if (other->pattern.tag != pattern->tag || other->pattern.context != pattern->context)
            continue;
        if (other->bytes != bytes)
            fail("ranks %d and %d disagree on a message: %zu and %zu bytes", from, to, bytes,
                 other->bytes);
        struct post *receive = is_send ? other : own;
        receive->send = is_send ? own : other;
        ms_list_remove(others, link);
        ms_list_append(&ranks[to].matched, &receive->link);
        unmatched--;
        wake(to);
        return;
    }
    ms_list_append(is_send ? &sends[to][from] : &receives[to][from], &own->link);
    unmatched++;
}

static void deliver(struct rank *rank)
{
    MS_EACH(link, &rank->matched) {
        struct post *receive = MS_CONTAINER(link, struct post, link);

        copy(receive->view, receive->send->view, receive->bytes);
        if (receive->send->transfer) {
            wake(receive->pattern.source);
            ms_task_complete(&receive->send->transfer->task);
        }
        ms_task_complete(&receive->transfer->task);
        free(receive->send);
        free(receive);
    }
    rank->matched = (struct ms_list){0};
}

static void start_transfer(struct ms_task *task)
{
    struct ms_transfer *transfer = ms_transfer_of(task);
    const struct ms_transfer_spec *spec = &transfer->spec;
    bool buffered = spec->sends && !trial.rendezvous;

    post(spec->sends, buffered ? NULL : transfer, &spec->pattern, spec->buffer.view,
         spec->buffer.bytes);
    if (buffered)
        ms_task_complete(task);
}

static unsigned serve_transfer(struct ms_task *task, struct ms_gate *gate)
{
    if (gate->goal == MS_GOAL_UNDERWAY)
        return 0;
    return task->device ? MS_NEED_MATCH : MS_NEED_PEER;
}

static void destroy_transfer(struct ms_task *task)
{
    free(ms_transfer_of(task));
}

/* The copies of a batch run in no order, so the last goes first. */
static void run_copies(struct rank *rank)
{
    while (rank->copy_count) {
        const struct ms_copy *last = &rank->copies[--rank->copy_count];
        struct ms_launch launch = {.moves = 1, .move[0].flags = MS_MOVE_REDUCE};

        launch.move[0].src = (uintptr_t)last->reduction - (uintptr_t)&launch;
        if (last->reduction)
            ms_cpu_kernel(&launch);
        else
            copy(last->to, last->from, last->bytes);
        counts.kernel_reductions += !!last->reduction;
        if (last->pending)
            --*last->pending;
    }
}

static void run_offloaded(struct ms_task *task)
{
    ms_engine_unlock();
    task->offloaded(task);
    ms_engine_lock();
    task->offloaded = NULL;
    ms_engine_watch(task);
}

/* A nonblocking call returns without the help of any other rank. */
static void start(struct rank *rank)
{
    rank->started = true;
    rank->waits = trial.timing == MS_BLOCKING;
    ms_task_start(rank->task);

    rank->gate->goal = MS_GOAL_UNDERWAY;
    while (!rank->waits && (ms_gate_serve_task(rank->gate, rank->task) || rank->copy_count)) {
        if (!rank->copy_count && !rank->task->offloaded)
            fail("the start on rank %d waits for other ranks", current);
        run_copies(rank);
        if (rank->task->offloaded)
            run_offloaded(rank->task);
    }
    rank->gate->goal = MS_GOAL_COMPLETE;
}

static void serve(struct rank *rank)
{
    unsigned need = ms_gate_serve_task(rank->gate, rank->task);

    if (rank->copy_count && rank->forswore_copies)
        fail("rank %d has a copy for a gate that it has told of none", current);
    if (!need && !ms_task_is_done(rank->task))
        fail("rank %d lets its stream go on before it is complete", current);
    rank->forswore_copies = !(need & (MS_NEED_MATCH | MS_NEED_COPIES));
}

static void take_turn(struct rank *rank)
{
    struct ms_task *task = rank->task;

    if (!rank->started)
        start(rank);
    if (random_below(4))
        deliver(rank);
    if (random_below(4))
        run_copies(rank);
    if (task->offloaded && random_below(4))
        run_offloaded(task);
    rank->waits = rank->waits || !random_below(3);

    bool serves = rank->waits && !rank->copy_count;
    if (task->watched && (!serves || random_below(2)))
        task->ops->poll(task);
    if (serves)
        serve(rank);

    for (int other = 0; trial.verb == MS_BARRIER && ms_task_is_done(task) && other < trial.ranks;
         other++)
        if (!ranks[other].started)
            fail("rank %d has left the barrier before rank %d has entered", current, other);
    if (!ms_task_is_done(task) &&
        (!serves || rank->matched.first || rank->copy_count || task->offloaded || task->watched))
        wake(current);
}

static void prepare(struct rank *rank, struct ms_task *task)
{
    struct ms_copier early = {0};

    *rank = (struct rank){.task = task, .gate = calloc(1, sizeof *rank->gate)};
    CHECK(rank->gate);
    /* On a stream it has no launch to spare. */
    rank->gate->kind = random_below(2) ? MS_GATE_ON_STREAM : MS_GATE_IN_CALL;
    CHECK(!ms_task_prepare(task, NULL) && !ms_task_pack(task, &early));
    run_copies(rank);
}

struct counts engine_run(struct ms_task *const *tasks)
{
    int late = random_below(trial.ranks); /* starts when no other can go on */
    char obstacle[MS_ERROR_TEXT];

    counts = (struct counts){0};
    for (current = 0; current < trial.ranks; current++) {
        prepare(&ranks[current], tasks[current]);
        ranks[current].awake = current == late;
        wake(current);
    }
    while (awake_count || !ranks[late].started) {
        int index = awake_count ? random_below(awake_count) : -1;

        current = awake_count ? awake[index] : late;
        if (awake_count)
            awake[index] = awake[--awake_count];
        ranks[current].awake = false;
        ms_engine_lock();
        take_turn(&ranks[current]);
        ms_engine_unlock();
    }

    for (int rank = 0; rank < trial.ranks; rank++) {
        if (!ms_task_is_done(tasks[rank])) {
            tasks[rank]->ops->describe(tasks[rank], obstacle, sizeof obstacle);
            fail("deadlock: rank %d waits for %s", rank, obstacle);
        }
        CHECK(!tasks[rank]->error.code && !ranks[rank].copy_count);
        tasks[rank]->server = NULL;
        free(ranks[rank].copies);
        free(ranks[rank].gate);
    }
    if (unmatched)
        fail("%ld messages are left over", unmatched);
    return counts;
}

/* The linker sends the library's calls here: see Makefile.inc. */
// NOLINTBEGIN(bugprone-reserved-identifier)

int __wrap_ms_transfer_create(struct ms_comm *comm, const char *name,
                              const struct ms_transfer_spec *spec, struct ms_transfer **out)
{
    static const struct ms_task_ops ops = {
        .start = start_transfer, .serve = serve_transfer, .destroy = destroy_transfer};
    struct ms_transfer *transfer = *out = malloc(sizeof *transfer);

    CHECK(transfer);
    transfer->task = (struct ms_task){.device = spec->buffer.view.device};
    transfer->spec = *spec;
    transfer->state = (struct ms_transfer_state){0};
    ms_task_init(&transfer->task, &ops, comm, name);
    return MPI_SUCCESS;
}

/* Any send may lack credit. */
bool __wrap_ms_send_eagerly(const struct ms_task *task, const struct ms_pattern *pattern,
                            struct ms_view message, size_t bytes)
{
    CHECK(task == ranks[current].task);
    if (trial.rendezvous && random_below(4))
        return false;
    post(true, NULL, pattern, message, bytes);
    return true;
}

int __wrap_ms_copier_add(struct ms_copier *copier, const struct ms_copy *copy)
{
    struct rank *rank = &ranks[current];

    (void)copier;
    CHECK(!copy->bytes || ms_copy_device(copy));
    CHECK(!ms_make_room(&rank->copies, &rank->copy_room, rank->copy_count, sizeof *copy));
    rank->copies[rank->copy_count++] = *copy;
    if (copy->pending)
        ++*copy->pending;
    return MPI_SUCCESS;
}

void __wrap_ms_task_offload(struct ms_task *task, void (*work)(struct ms_task *task))
{
    CHECK(!task->offloaded);
    task->offloaded = work;
    ms_engine_unwatch(task);
}

void __wrap_ms_copy_on_host(struct ms_view to, struct ms_view from, size_t bytes)
{
    if (ms_lock_is_held(MS_LOCK_ENGINE) && bytes > MS_EAGER_BYTES)
        fail("%zu bytes are copied under the engine's lock", bytes);
    __real_ms_copy_on_host(to, from, bytes);
}

/* The schedules of half precision are tried on the model's integers. */
int __wrap_ms_reducer_open(MPI_Op op, MPI_Datatype type, struct ms_reducer *reducer)
{
    int err = __real_ms_reducer_open(op, type, reducer);

    reducer->widens = trial.widens;
    return err;
}

int __wrap_ms_reducer_combine(const struct ms_reducer *reducer, char *in, char *inout, size_t count)
{
    if (ms_lock_is_held(MS_LOCK_ENGINE) &&
        (trial.op != SUM || count * reducer->layout->size > MS_EAGER_BYTES))
        fail("%zu elements are combined under the engine's lock", count);
    return __real_ms_reducer_combine(reducer, in, inout, count);
}

// NOLINTEND(bugprone-reserved-identifier)
