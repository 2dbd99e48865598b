/* Finds the gates that their streams have reached, by their doorbells, events and tickets. */
#include "config.h"

#include "engine/engine.h"

#include "comm/stream.h"
#include "engine/destroy.h"
#include "engine/submit.h"

enum {
    QUIET_NS = 20000 /* between two questions about an event, which could delay a launch */
};

/* The stream has made the last copies of its gate before, which we may not have noticed yet. That
 * gate's tasks hold staging that the next one has counted on. */
static void finish_previous(const struct ms_stream *stream)
{
    struct ms_link *link = ms_engine.arrived.last;

    while (link && ms_gate_of(link)->stream != stream)
        link = link->prev;
    if (link && ms_gate_of(link)->wait == MS_WAIT_RELEASED)
        ms_gate_advance(ms_gate_of(link));
}

static void arrive(struct ms_gate *gate, bool has_passed)
{
    finish_previous(gate->stream);
    ms_list_append(&ms_engine.arrived, &gate->link);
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
        const struct ms_gate *gate = ms_gate_of(later);
        uint32_t doorbell = gate->event ? MS_DOORBELL_SILENT : doorbell_of(gate);
        bool is_witness = !gate->event && !gate->plan.is_vacuous && doorbell != MS_DOORBELL_VOID;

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

static bool has_event_passed(const struct ms_gate *gate)
{
    struct ms_device *device = gate->copier.device;

    return device->ops->has_passed(device, gate->event);
}

static void take_first(struct ms_gate_queue *queue)
{
    struct ms_gate *gate = ms_gate_of(queue->gates.first);
    uint32_t doorbell = gate->event ? MS_DOORBELL_PASSED : doorbell_of(gate);

    ms_list_remove(&queue->gates, &gate->link);
    queue->quiet_since = 0;
    if (!queue->gates.first)
        ms_list_remove(&ms_engine.queues, &queue->link);
    if (doorbell == MS_DOORBELL_VOID)
        ms_engine_retire(gate);
    else
        arrive(gate, doorbell == MS_DOORBELL_PASSED);
}

static void read_queue(struct ms_gate_queue *queue, bool asks)
{
    for (;;) {
        for (const struct ms_link *end = first_unreached(queue); queue->gates.first != end;)
            take_first(queue);

        const struct ms_gate *gate = queue->gates.first ? ms_gate_of(queue->gates.first) : NULL;
        if (!gate || !gate->event)
            return;
        asks = asks || should_ask(queue);
        if (!asks || !has_event_passed(gate))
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
    for (size_t i = 0; i < gate->count; i++)
        if (gate->entries[i].starts && ms_task_server_has_released(gate->entries[i].task))
            return false;
    return !ms_gate_is_reached(gate);
}

static void read_tickets(struct ms_device *device)
{
    for (; device->has_kernels; device->tickets_read++) {
        uint64_t ticket = device->tickets[device->tickets_read % MS_TICKETS];
        if (ticket >> 32 != (uint32_t)(device->tickets_read + 1))
            return;

        /* What was enqueued on the stream before this has rung before it. */
        ms_engine_admit_submitted();
        read_queues(true);
        struct ms_gate *gate = ms_engine_find_gate((uint32_t)ticket);
        if (gate && !is_rearmed(gate))
            return;
        if (gate && !ms_gate_is_captured(gate))
            ms_list_remove(&ms_engine.ticketed, &gate->link);
        if (gate)
            arrive(gate, false);
    }
}

/* The gate will not ring again. */
static void give_up(struct ms_gate *gate)
{
    gate->is_abandoned = true;
    if (gate->epoch.id)
        ms_gate_wake(gate);
    if (!ms_gate_is_captured(gate))
        ms_list_remove(&ms_engine.ticketed, &gate->link);
    if (!ms_gate_is_reached(gate))
        ms_engine_retire(gate);
}

void ms_engine_read_doorbells(void)
{
    /* Taken first: whatever such a gate rang, or was submitted, came before. */
    struct ms_gate *abandoned =
        ms_engine.abandoned ? atomic_exchange(&ms_engine.abandoned, NULL) : NULL;

    ms_engine_admit_submitted();
    read_queues(false);
    for (struct ms_device *device = ms_devices; device && ms_engine.tickets.count;
         device = device->next)
        read_tickets(device);

    for (struct ms_gate *gate = abandoned, *next; gate; gate = next) {
        next = gate->next_abandoned;
        give_up(gate);
    }
}

void ms_engine_read_events(void)
{
    ms_engine_read_doorbells();
    read_queues(true);
}
