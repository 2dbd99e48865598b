/* The engine's pass: doorbells, messages, watched tasks, gates. */
#include "config.h"

#include "engine/engine.h"

#include "comm/stream.h"
#include "engine/held.h"
#include "engine/progress.h"
#include "engine/rescue.h"
#include "engine/user_op.h"
#include "transport/reach.h"
#include "util/log.h"
#include "util/runtime.h"

enum {
    POLLS_PER_POKE = 4,
    BUNDLE = 7,       /* as many blocks of one size as malloc keeps at hand for a thread */
    QUIET_NS = 20000, /* between two questions about an event, which could delay a launch */
    MOST_RETIRED = 200,
    LONGEST_RETIRED_NS = 200000
};

struct ms_engine ms_engine = {.lock.rank = MS_LOCK_ENGINE};

static atomic_bool is_drained; /* then the gates of graphs are gone */

static struct ms_gate *gate_of(struct ms_link *link)
{
    return MS_CONTAINER(link, struct ms_gate, link);
}

void ms_engine_watch(struct ms_task *task)
{
    if (!task->watched)
        ms_list_append(&ms_engine.watched, &task->watch_link);
    task->watched = true;
}

void ms_engine_unwatch(struct ms_task *task)
{
    if (task->watched)
        ms_list_remove(&ms_engine.watched, &task->watch_link);
    task->watched = false;
}

void ms_engine_submit(struct ms_gate *gate)
{
    struct ms_backoff backoff = {0};
    bool is_legacy = gate->is_legacy;

    /* A sweep of an idle device holds launches back no longer than CUDA would. One that slipped in
     * before it would be waited for. The watchdog sets sweeping and then looks at enqueued. */
    if (is_legacy)
        ms_engine.has_legacy_gate = true;
    else
        ms_engine.enqueued++;
    while (ms_engine.sweeping)
        ms_backoff_pause(&backoff);

    gate->next_submitted = NULL; /* a guess, which spares fetching the line twice */
    while (!atomic_compare_exchange_weak(&ms_engine.submitted, &gate->next_submitted, gate))
        ;
    if (!is_legacy)
        ms_progress_wake(MS_DOZING | MS_SLEEPING);
}

void ms_engine_abandon(void *arg)
{
    struct ms_gate *gate = arg;

    if (is_drained)
        return;
    gate->next_abandoned = ms_engine.abandoned;
    while (!atomic_compare_exchange_weak(&ms_engine.abandoned, &gate->next_abandoned, gate))
        ;
}

static void retire(struct ms_gate *gate)
{
    if (gate->ticket)
        ms_map_remove(&ms_engine.tickets, gate->ticket);
    if (gate->captured)
        ms_engine.captured--;
    if (gate->is_legacy)
        ms_engine.has_legacy_gate = false;
    ms_list_append(&ms_engine.retired, &gate->link);
    ms_engine.retired_count++;
    ms_engine.retired_at = 0;
}

static void destroy_gates(struct ms_link *first)
{
    long count = 0;

    MS_EACH(link, &(struct ms_list){.first = first})
        ms_gate_prefetch(gate_of(link));
    MS_EACH(link, &(struct ms_list){.first = first}) {
        count += !gate_of(link)->is_legacy;
        ms_gate_destroy(gate_of(link));
    }
    ms_engine.enqueued -= count;
}

void ms_engine_collect(void)
{
    if (atomic_load_explicit(&ms_engine.bundle, memory_order_relaxed))
        destroy_gates(atomic_exchange(&ms_engine.bundle, NULL));
}

static void flush_retired(void)
{
    ms_engine_collect();
    destroy_gates(ms_list_take(&ms_engine.retired).first);
    ms_engine.retired_count = 0;
    ms_engine.retired_at = UINT64_MAX;
}

/* A gate's memory is next used by a thread that enqueues, so such threads get spent gates, in
 * bundles. The engine destroys what none comes for. */
static void tend_retired(void)
{
    if (ms_engine.retired_count > MOST_RETIRED)
        flush_retired();
    if (ms_engine.worked || ms_engine.retired_at == UINT64_MAX)
        return;
    if (ms_engine.retired_count >= BUNDLE && !ms_engine.bundle) {
        ms_engine.bundle = ms_list_take(&ms_engine.retired).first;
        ms_engine.retired_count = 0;
    } else if (!ms_engine.retired_at) {
        ms_engine.retired_at = ms_now_ns();
    } else if (ms_now_ns() - ms_engine.retired_at > LONGEST_RETIRED_NS) {
        flush_retired();
    }
}

static void admit(struct ms_gate *gate)
{
    struct ms_gate_queue *queue = &gate->stream->gates;

    /* The program's thread wrote all this; fetch it now, not when the stream waits for us. */
    ms_gate_prefetch(gate);

    if (gate->captured)
        ms_engine.captured++;
    if (gate->ticket) {
        ms_must(ms_map_put(&ms_engine.tickets, gate->ticket, gate));
        if (!gate->captured)
            ms_list_append(&ms_engine.ticketed, &gate->link);
        return;
    }
    if (!queue->gates.first)
        ms_list_append(&ms_engine.queues, &queue->link);
    ms_list_append(&queue->gates, &gate->link);
}

static void admit_submitted(void)
{
    struct ms_gate *oldest = NULL;

    if (!ms_engine.submitted)
        return;
    for (struct ms_gate *gate = atomic_exchange(&ms_engine.submitted, NULL), *next; gate;
         gate = next) {
        next = gate->next_submitted;
        gate->next_submitted = oldest;
        oldest = gate;
    }
    for (; oldest; oldest = oldest->next_submitted)
        admit(oldest);
    ms_engine.worked = true;
}

static void advance(struct ms_gate *gate)
{
    if (!ms_gate_advance(gate))
        return;
    ms_list_remove(&ms_engine.arrived, &gate->link);
    gate->arrived = false;
    ms_engine.worked = true;
    if (!gate->captured || gate->abandoned)
        retire(gate);
}

static void arrive(struct ms_gate *gate, bool has_passed)
{
    ms_list_append(&ms_engine.arrived, &gate->link);
    gate->arrived = true;
    ms_engine.worked = true;
    ms_gate_arrive(gate, has_passed);
}

static uint32_t doorbell_of(const struct ms_gate *gate)
{
    return __atomic_load_n((uint32_t *)gate->doorbell->at, __ATOMIC_ACQUIRE);
}

/* A later gate that has rung shows that the stream has passed a quiet one. Gives the first gate
 * that it may not have. */
static struct ms_link *first_unreached(struct ms_gate_queue *queue)
{
    struct ms_link *link = queue->gates.first;

    for (struct ms_link *later = link; later; later = later->next) {
        const struct ms_gate *gate = gate_of(later);
        uint32_t doorbell = gate->event ? MS_DOORBELL_SILENT : doorbell_of(gate);
        bool is_witness = !gate->event && !gate->is_vacuous && doorbell != MS_DOORBELL_VOID;

        if (is_witness && doorbell == MS_DOORBELL_SILENT)
            break;
        if (is_witness || (later == link && doorbell != MS_DOORBELL_SILENT))
            link = later->next;
    }
    return link;
}

static bool should_ask(struct ms_gate_queue *queue)
{
    uint64_t now = ms_now_ns();
    bool should = queue->quiet_since && now - queue->quiet_since > QUIET_NS;

    if (should || !queue->quiet_since)
        queue->quiet_since = now;
    return should;
}

static void take_first(struct ms_gate_queue *queue)
{
    struct ms_gate *gate = gate_of(queue->gates.first);
    uint32_t doorbell = gate->event ? MS_DOORBELL_PASSED : doorbell_of(gate);

    ms_list_remove(&queue->gates, &gate->link);
    queue->quiet_since = 0;
    if (!queue->gates.first)
        ms_list_remove(&ms_engine.queues, &queue->link);
    if (doorbell == MS_DOORBELL_VOID)
        retire(gate);
    else
        arrive(gate, doorbell == MS_DOORBELL_PASSED);
}

static void read_queue(struct ms_gate_queue *queue, bool asks)
{
    for (;;) {
        for (const struct ms_link *end = first_unreached(queue); queue->gates.first != end;)
            take_first(queue);

        const struct ms_gate *gate = queue->gates.first ? gate_of(queue->gates.first) : NULL;
        if (!gate || !gate->event || !(asks = asks || should_ask(queue)) ||
            !gate->copier.device->ops->has_passed(gate->copier.device, gate->event))
            return;
        take_first(queue);
    }
}

static void read_queues(bool asks)
{
    MS_EACH(link, &ms_engine.queues)
        read_queue(MS_CONTAINER(link, struct ms_gate_queue, link), asks);
}

struct ms_gate *ms_engine_find_gate(uint32_t ticket)
{
    return ticket ? ms_map_get(&ms_engine.tickets, ticket) : NULL;
}

/* False while we have yet to notice that the graph's last launch has got past this gate, or past
 * the wait for a task that this gate starts. */
static bool is_rearmed(const struct ms_gate *gate)
{
    for (size_t i = 0; i < gate->count; i++) {
        const struct ms_gate *server = gate->entries[i].task->server;
        if (gate->entries[i].starts && server && server->released)
            return false;
    }
    return !gate->arrived;
}

static void read_tickets(struct ms_device *device)
{
    for (; device->has_kernels; device->tickets_read++) {
        uint64_t ticket = device->tickets[device->tickets_read % MS_TICKETS];
        if (ticket >> 32 != (uint32_t)(device->tickets_read + 1))
            return;

        /* What was enqueued on the stream before this has rung before it. */
        admit_submitted();
        read_queues(true);
        struct ms_gate *gate = ms_engine_find_gate((uint32_t)ticket);
        if (gate && !is_rearmed(gate))
            return;
        if (gate && !gate->captured)
            ms_list_remove(&ms_engine.ticketed, &gate->link);
        if (gate)
            arrive(gate, false);
    }
}

void ms_engine_read_doorbells(void)
{
    /* Taken first: whatever such a gate rang, or was submitted, came before. */
    struct ms_gate *abandoned =
        ms_engine.abandoned ? atomic_exchange(&ms_engine.abandoned, NULL) : NULL;

    admit_submitted();
    read_queues(false);
    for (struct ms_device *device = ms_devices; device && ms_engine.tickets.count;
         device = device->next)
        read_tickets(device);

    for (struct ms_gate *gate = abandoned, *next; gate; gate = next) {
        next = gate->next_abandoned;
        gate->abandoned = true;
        if (gate->cohort.id)
            ms_gate_wake(gate);
        if (!gate->captured)
            ms_list_remove(&ms_engine.ticketed, &gate->link);
        if (!gate->arrived)
            retire(gate);
    }
}

void ms_engine_read_events(void)
{
    ms_engine_read_doorbells();
    read_queues(true);
}

/* A poll may watch or unwatch other tasks, so the list is rotated instead of walked. */
static bool poll_watched(void)
{
    struct ms_link end;
    bool moving = false;

    if (!ms_engine.watched.first)
        return false;
    ms_list_append(&ms_engine.watched, &end);
    while (ms_engine.watched.first != &end) {
        struct ms_task *task = MS_CONTAINER(ms_engine.watched.first, struct ms_task, watch_link);
        ms_list_remove(&ms_engine.watched, &task->watch_link);
        ms_list_append(&ms_engine.watched, &task->watch_link);
        moving |= task->ops->poll(task);
    }
    ms_list_remove(&ms_engine.watched, &end);
    return moving;
}

enum ms_activity ms_engine_pass(void)
{
    ms_engine.worked = false;
    ms_engine_read_doorbells();
    for (size_t i = 0; i < MS_TRANSPORTS; i++)
        if (ms_transports[i]->poll(ms_engine.hooks->deliver))
            ms_engine.worked = true;
    ms_engine.hooks->poll();
    MS_EACH(link, &ms_engine.arrived)
        advance(gate_of(link));

    bool moving = poll_watched();
    ms_held_tick();
    ms_rescue_tick();
    ms_user_op_tick();
    tend_retired();
    if (ms_engine.worked)
        return MS_WORKED;
    return moving || ms_engine.calling_mpi.first ? MS_POLLING : MS_IDLE;
}

enum ms_activity ms_engine_try_pass(void)
{
    if (!ms_engine_try_lock())
        return MS_IDLE;

    enum ms_activity activity = ms_engine_pass();
    ms_engine_unlock();
    return activity;
}

void ms_engine_look_around(void)
{
    ms_endpoint_announce();
    if (!ms_engine.enqueued)
        ms_reach_explore();
}

void ms_engine_tidy(void)
{
    struct ms_backoff backoff = {0};

    ms_engine_lock();
    ms_engine_read_events();
    ms_engine_pass();
    flush_retired();
    ms_engine_unlock();
    while (ms_engine.releasing && !ms_engine_is_releasing)
        ms_backoff_pause(&backoff);
}

bool ms_engine_is_clear(void)
{
    if (!ms_engine.enqueued) /* which also counts gates that have yet to be destroyed */
        return true;

    ms_engine_lock();
    ms_engine_pass();
    bool is_clear = !ms_engine.queues.first && !ms_engine.arrived.first && !ms_engine.tickets.count;
    ms_engine_unlock();
    return is_clear;
}

void ms_engine_pause(enum ms_activity activity, struct ms_backoff *backoff)
{
    if (activity != MS_IDLE)
        backoff->since = 0;
    if (activity == MS_WORKED)
        return;
    if (backoff->since && (ms_crowded || backoff->polls % POLLS_PER_POKE == POLLS_PER_POKE - 1))
        ms_runtime_poke();
    if (ms_runtime_windows > 0)
        ms_backoff_yield(backoff);
    else
        ms_backoff_pause(backoff);
}

bool ms_engine_is_sending(void)
{
    for (size_t i = 0; i < MS_TRANSPORTS; i++)
        if (ms_transports[i]->is_sending())
            return true;
    return false;
}

static bool is_unstarted(const struct ms_gate *gate)
{
    return !gate->arrived || gate->stage == MS_GATE_UNDECIDED || gate->stage == MS_GATE_PACKING;
}

static void visit_task(const struct ms_task *task, ms_expectation_fn *visit, void *arg)
{
    const struct ms_pattern *pattern = task->ops->expects ? task->ops->expects(task) : NULL;

    if (pattern)
        visit(pattern, arg);
}

static void visit_gates(struct ms_list *gates, ms_expectation_fn *visit, void *arg)
{
    MS_EACH(link, gates)
        for (size_t i = 0; i < gate_of(link)->count && is_unstarted(gate_of(link)); i++)
            if (gate_of(link)->entries[i].starts)
                visit_task(gate_of(link)->entries[i].task, visit, arg);
}

void ms_engine_each_expectation(ms_expectation_fn *visit, void *arg)
{
    visit_gates(&ms_engine.escorted, visit, arg);
    visit_gates(&ms_engine.ticketed, visit, arg);
    visit_gates(&ms_engine.arrived, visit, arg);
    MS_EACH(link, &ms_engine.calling_mpi)
        visit_task(MS_CONTAINER(link, struct ms_task, job.link), visit, arg);
    MS_EACH(link, &ms_engine.queues)
        visit_gates(&MS_CONTAINER(link, struct ms_gate_queue, link)->gates, visit, arg);
}

static bool is_lost(struct ms_link *gate)
{
    return gate && gate_of(gate)->copier.device->ops->check(gate_of(gate)->copier.device);
}

/* Whether some gate will never be through, because its context is gone. */
static bool is_hopeless(void)
{
    MS_EACH(link, &ms_engine.queues)
        if (is_lost(MS_CONTAINER(link, struct ms_gate_queue, link)->gates.first))
            return true;
    return is_lost(ms_engine.arrived.first) || is_lost(ms_engine.ticketed.first);
}

static void destroy_captured(void *gate)
{
    if (!((struct ms_gate *)gate)->arrived && ((struct ms_gate *)gate)->captured)
        ms_gate_destroy(gate);
}

void ms_engine_drain(void (*serve_orphans)(void))
{
    struct ms_backoff backoff = {0};

    for (bool busy = true; busy;) {
        ms_engine_lock();
        enum ms_activity activity = ms_engine_pass();
        flush_retired();
        /* An orphan that the MPI has is polled until it is cancelled. */
        busy = activity == MS_WORKED || (activity == MS_POLLING && !serve_orphans) ||
               ms_engine.enqueued > ms_engine.captured || ms_engine.arrived.first ||
               ms_engine_is_sending();
        if (busy && backoff.since && ms_now_ns() - backoff.since > 100000000 && is_hopeless()) {
            ms_warn("enqueued operations were lost: %s", ms_error_forget());
            ms_engine.queues = ms_engine.ticketed = ms_engine.arrived = (struct ms_list){0};
            ms_engine.enqueued = ms_engine.captured;
            busy = false;
        }
        ms_engine_unlock();
        if (serve_orphans)
            serve_orphans();
        ms_engine_pause(activity, &backoff);
    }
}

void ms_engine_close(void)
{
    ms_engine_lock();
    flush_retired();
    is_drained = ms_engine.captured;
    ms_engine.abandoned = NULL;
    ms_map_clear(&ms_engine.tickets, destroy_captured);
    ms_engine.enqueued = ms_engine.captured = 0;
    ms_engine_unlock();
}
