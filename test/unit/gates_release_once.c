/* A gate of engine/gate.c lets its stream go on exactly once, and only when its tasks' copies are
 * made and their statuses written, however the engine, the stream and the peers take turns. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "model_stream.h"
#include "scripted_task.h"
#include "unit.h"

enum {
    MOST_TASKS = 4,
    MOST_TURNS = 100000,
    UNWRITTEN = -77
};

static struct ms_device device;
static struct ms_comm comm = {.refs = 1};
static struct ms_stream *stream;

/* One gate, its tasks, and the stream's part of it. */
static struct scene {
    struct ms_gate *gate;
    struct ms_slot slot;
    struct ms_mailbox mailbox;
    struct model_stream model;
    struct scripted_task *tasks[MOST_TASKS];
    MPI_Status statuses[MOST_TASKS];
    int status_writes[MOST_TASKS];
    uint32_t inline_data[MS_INLINE_WORDS];
} scene;

/* ---- Stand-ins ---- */

/* A real stream runs while the engine is within a call, so this one gets a turn in mid-status. */
int PMPI_Status_set_elements_x(MPI_Status *status, MPI_Datatype type, MPI_Count count)
{
    (void)type, (void)count;
    while (model_stream_step(&scene.model))
        continue;
    CHECK(!scene.model.launches || !model_stream_is_past(&scene.model));
    scene.status_writes[status - scene.statuses]++;
    return MPI_SUCCESS;
}

int PMPI_Status_set_cancelled(MPI_Status *status, int flag)
{
    (void)status, (void)flag;
    return MPI_SUCCESS;
}

static int pin(struct ms_device *owner, void *host, size_t bytes)
{
    (void)owner, (void)host, (void)bytes;
    return MPI_SUCCESS;
}

static void open_device(void)
{
    static const struct ms_backend ops = {.pin = pin};

    device.ops = &ops;
    device.pinned = device.bounce = (struct ms_pool){.device = &device};
    CHECK(!ms_pool_reserve(&device.bounce, MS_BOUNCE_BYTES));
    CHECK(!ms_stream_create(MS_STREAM_SERIAL, NULL, &stream));
}

/* ---- Setting the scene ---- */

static struct ms_gate *make_gate(enum ms_goal goal, unsigned launches, bool spins, bool has_tail)
{
    struct ms_gate *gate = unit_alloc(sizeof *gate + MOST_TASKS * sizeof *gate->entries);

    /* The slot has served others, and its count of releases may be about to wrap. */
    scene = (struct scene){.gate = gate, .slot.mailbox = &scene.mailbox};
    scene.model = (struct model_stream){.mailbox = &scene.mailbox,
                                        .launches = launches,
                                        .spins = spins,
                                        .has_tail = has_tail,
                                        .first_go = (uint32_t)(unit_random(8) - 4)};
    gate->goal = goal;
    gate->kind = MS_GATE_ON_STREAM;
    gate->plan.launches = launches;
    gate->plan.has_tail = has_tail;
    gate->stream = ms_stream_retain(stream);
    gate->copier = (struct ms_copier){.device = &device, .slot = launches ? &scene.slot : NULL};
    CHECK(!ms_pool_get(&device.pinned,
                       sizeof(struct ms_doorbell) + MS_INLINE_WORDS * sizeof(uint64_t),
                       &gate->doorbell));
    return gate;
}

/* The gate has the only reference. */
static struct scripted_task *add_task(bool has_status, bool joins)
{
    size_t i = scene.gate->count++;

    scene.tasks[i] = scripted_task_create(&comm, &device);
    scene.gate->entries[i] =
        (struct ms_entry){.task = &scene.tasks[i]->task,
                          .status = has_status && !joins ? &scene.statuses[i] : MPI_STATUS_IGNORE,
                          .starts = true,
                          .joins = joins};
    return scene.tasks[i];
}

static void destroy_gate(void)
{
    bool has_slot = scene.gate->copier.slot;

    ms_gate_destroy(scene.gate);
    CHECK_EQ(scripted_tasks_alive, 0);
    CHECK_EQ(comm.refs, 1);
    CHECK_EQ(stream->refs, 1);
    CHECK(device.free_slots[0].first == (has_slot ? &scene.slot.link : NULL));
    device.free_slots[0] = (struct ms_list){0};
}

/* ---- The engine's turns, and the model of what they may do ---- */

static void arrive(void)
{
    struct ms_gate *gate = scene.gate;
    uint64_t *words = ((struct ms_doorbell *)gate->doorbell->at)->inline_data;
    uint32_t values[MS_INLINE_WORDS];

    for (uint32_t i = 0; i < gate->inline_words; i++) {
        values[i] = unit_one_in(4) ? 0 : (uint32_t)unit_random(INT32_MAX) * 2;
        words[i] = UINT64_C(1) << 32 | values[i];
    }
    for (int i = 0; i < MOST_TASKS; i++) {
        scene.statuses[i].MPI_TAG = scene.statuses[i].MPI_ERROR = UNWRITTEN;
        scene.status_writes[i] = 0;
    }
    model_stream_rewind(&scene.model);
    ms_engine_lock();
    ms_gate_arrive(gate, false);
    ms_engine_unlock();

    CHECK(!ms_gate_is_committed(gate));
    for (uint32_t i = 0; i < gate->inline_words; i++) {
        CHECK_EQ(scene.inline_data[i], values[i]);
        CHECK(!ms_gate_is_captured(gate) ||
              !words[i]); /* or the next launch's would seem to be there */
    }
}

static bool advance(void)
{
    struct ms_gate *gate = scene.gate;
    uint32_t posted = scene.slot.posted;
    bool was_committed = ms_gate_is_committed(gate), had_spare = gate->launches_left > 1;
    unsigned need = 0;

    ms_engine_lock();
    bool through = ms_gate_advance(gate);
    ms_engine_unlock();

    for (size_t i = 0; i < gate->count; i++)
        need |= scene.tasks[i]->need;
    if (ms_gate_is_committed(gate) && !was_committed)
        CHECK(gate->goal == MS_GOAL_COMPLETE);
    if (scene.slot.posted == posted)
        return through;

    /* A launch has the whole grid only for its first batch, so none is posted lightly. */
    CHECK(!(need & MS_NEED_ANSWER));
    if (need & (MS_NEED_MATCH | MS_NEED_COPIES))
        CHECK(scene.mailbox.batch.moves && (had_spare || need & MS_NEED_HASTE));
    return through;
}

/* What the program may rely on once the stream is past the gate. */
static void check_results(void)
{
    const struct ms_gate *gate = scene.gate;
    bool reports = gate->goal == MS_GOAL_COMPLETE;
    int first_code = MPI_SUCCESS;

    for (size_t i = 0; i < gate->count; i++) {
        const struct scripted_task *task = scene.tasks[i];
        bool written = reports && gate->entries[i].status != MPI_STATUS_IGNORE;
        int code = task->code;

        CHECK(scripted_task_has_delivered(task));
        for (size_t k = i + 1; k < gate->count && gate->entries[k].joins; k++)
            code = scene.tasks[k]->code ? scene.tasks[k]->code : code;
        CHECK_EQ(scene.status_writes[i], written);
        CHECK_EQ(scene.statuses[i].MPI_TAG, written ? task->tag : UNWRITTEN);
        CHECK_EQ(scene.statuses[i].MPI_ERROR, written ? code : UNWRITTEN);
        first_code = first_code ? first_code : task->code;
    }
    CHECK_EQ(ms_stream_take_error(stream), reports ? first_code : MPI_SUCCESS);
}

/* Gives random turns to the engine, the stream and the peers until the first two are through. */
static void play(void)
{
    int engine = 1 + unit_random(8), gpu = 1 + unit_random(8), peers = 1 + unit_random(4);
    bool through = false, past = false;

    for (int turns = 0; !through || !past; turns++) {
        int turn = unit_random(engine + gpu + peers);

        CHECK(turns < MOST_TURNS);
        if (turn < engine)
            through = through || advance();
        else if (turn < engine + gpu)
            model_stream_step(&scene.model);
        else
            scripted_task_hear(scene.tasks[unit_random((int)scene.gate->count)]);
        if (!past && (past = model_stream_is_past(&scene.model)))
            check_results();
    }

    /* Nothing is left over for the slot's next gate, and nothing came after the release. */
    CHECK_EQ(scene.mailbox.go - scene.model.first_go, scene.model.launches + scene.model.has_tail);
    CHECK_EQ(scene.slot.posted, scene.model.served);
    CHECK_EQ(ms_stream_take_error(stream), MPI_SUCCESS);
    for (size_t i = 0; i < scene.gate->count; i++) {
        CHECK(scene.status_writes[i] <= 1);
        CHECK(ms_task_is_done(&scene.tasks[i]->task) && !scene.tasks[i]->task.server);
    }
}

/* Lets the engine and the stream get as far as they can without a peer. */
static void settle_down(void)
{
    for (int i = 0; i < 20; i++) {
        CHECK(!advance());
        model_stream_step(&scene.model);
    }
}

/* ---- Cases ---- */

static struct stage draw_stage(enum ms_goal goal)
{
    static const struct stage waits[] = {
        {.trigger = AT_ONCE},
        {.trigger = PEER, .need = MS_NEED_MATCH},
        {.trigger = PEER, .need = MS_NEED_ANSWER},
        {.trigger = PEER, .need = MS_NEED_COPIES},
        {.trigger = PEER_NEEDS_COPIES, .need = MS_NEED_MATCH},
        {.trigger = PEER_NEEDS_COPIES, .need = MS_NEED_COPIES},
        {.trigger = COMMITMENT, .need = MS_NEED_COPIES},
    };
    struct stage stage = waits[unit_random(COUNT_OF(waits) - (goal != MS_GOAL_COMPLETE))];
    enum end other = (enum end)unit_random(PAGEABLE + 1);

    *(unit_one_in(2) ? &stage.to : &stage.from) = other;
    stage.copies = unit_random(unit_one_in(16) ? MOST_COPIES : 3);
    stage.bytes = 1 + (size_t)unit_random(unit_one_in(8) ? 4000 : 100);
    if (unit_one_in(1000) && stage.copies < 3)
        stage.bytes += MS_BOUNCE_BYTES;
    return stage;
}

static void random_gate(void)
{
    enum ms_goal goal = unit_one_in(4) ? MS_GOAL_UNDERWAY : MS_GOAL_COMPLETE;
    bool spins = unit_one_in(3);
    unsigned launches = spins ? 1 : 1 + (unsigned)unit_random(4);
    struct ms_gate *gate = make_gate(goal, launches, spins, !spins && unit_one_in(2));

    gate->kind = unit_one_in(2) ? MS_GATE_IN_GRAPH : MS_GATE_ON_STREAM;
    gate->inline_words = unit_one_in(4) ? (uint32_t)unit_random(MS_INLINE_WORDS + 1) : 0;
    gate->inline_to = (char *)scene.inline_data;
    for (int count = 1 + unit_random(MOST_TASKS); count; count--) {
        bool joins = gate->count && unit_one_in(4);
        struct scripted_task *task = add_task(!unit_one_in(4), joins);

        for (int stages = unit_random(MOST_STAGES); stages; stages--)
            scripted_task_add(task, draw_stage(goal));
        if (unit_one_in(3))
            scripted_task_add(task, (struct stage){.trigger = PEER, .need = MS_NEED_PEER});
        if (unit_one_in(6))
            task->code = unit_one_in(2) ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;
    }

    for (int launch = 1; launch <= (ms_gate_is_captured(gate) ? 3 : 1); launch++) {
        arrive();
        play();
        for (size_t i = 0; i < gate->count; i++)
            CHECK_EQ(scene.tasks[i]->starts, launch);
    }
    destroy_gate();
}

static const struct stage copy_at_once = {.copies = 1, .bytes = 100};
static const struct stage copy_when_matched = {
    .trigger = PEER, .need = MS_NEED_MATCH, .copies = 1, .bytes = 100};

/* With a tail the stream waits for the peer without a kernel; otherwise the kernel has to. */
static void tail_frees_the_gpu(void)
{
    for (int has_tail = 0; has_tail < 2; has_tail++) {
        make_gate(MS_GOAL_COMPLETE, 1, false, has_tail);
        struct scripted_task *task = add_task(true, false);
        scripted_task_add(task, copy_at_once);
        scripted_task_add(task, (struct stage){.trigger = PEER, .need = MS_NEED_PEER});
        arrive();
        settle_down();
        CHECK_EQ(scene.model.served, 1);
        CHECK_EQ(scene.model.launches_over, has_tail);
        play();
        destroy_gate();
    }
}

/* A spare launch takes what is ready. The last one waits until all is matched, and so does the
 * commitment to peers. */
static void last_launch_waits_for_matches(void)
{
    for (unsigned spare = 0; spare < 2; spare++) {
        struct ms_gate *gate = make_gate(MS_GOAL_COMPLETE, 1 + spare, false, false);
        scripted_task_add(add_task(true, false), copy_at_once);
        scripted_task_add(add_task(true, false), copy_when_matched);
        arrive();
        settle_down();
        CHECK_EQ(scripted_task_has_delivered(scene.tasks[0]), spare);
        CHECK_EQ(scene.model.waits_over, spare);
        CHECK_EQ(ms_gate_is_committed(gate), spare);
        play();
        CHECK_EQ(scene.model.served, 1 + spare);
        destroy_gate();
    }
}

static void task_has_one_server(void)
{
    struct ms_gate other = {0};

    make_gate(MS_GOAL_COMPLETE, 1, false, false);
    struct scripted_task *task = add_task(true, false);
    scripted_task_add(task, copy_at_once);
    arrive();
    task->task.server = &other;
    settle_down();
    CHECK_EQ(task->stage, 0);
    task->task.server = NULL;
    play();
    destroy_gate();
}

/* As that of an MPIX_Irecv_enqueue. A graph must not ring it again before the wait. */
static void gate_without_launches_only_starts(void)
{
    struct ms_gate *gate = make_gate(MS_GOAL_UNDERWAY, 0, false, false);
    struct scripted_task *task = add_task(false, false);

    gate->kind = MS_GATE_IN_GRAPH;
    scripted_task_add(task, copy_when_matched);
    for (int launch = 0; launch < 2; launch++) {
        arrive();
        CHECK(advance());
        CHECK_EQ(task->starts, 1);
        CHECK(!task->task.server && !ms_task_is_done(&task->task));
        CHECK_EQ(ms_stream_take_error(stream), launch ? MPI_ERR_REQUEST : MPI_SUCCESS);
    }
    ms_engine_lock();
    ms_task_complete(&task->task);
    ms_engine_unlock();
    destroy_gate();
}

int main(void)
{
    RUN(open_device, 1);
    RUN(tail_frees_the_gpu, 1);
    RUN(last_launch_waits_for_matches, 1);
    RUN(task_has_one_server, 1);
    RUN(gate_without_launches_only_starts, 1);
    RUN(random_gate, 10000);
    ms_stream_release(stream);
    return 0;
}
