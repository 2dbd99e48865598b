/* Submits gates, and admits them in the same order. */
#include "config.h"

#include "engine/submit.h"

#include "comm/stream.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "transport/export.h"

int ms_engine_give_ticket(struct ms_gate *gate)
{
    static atomic_uint last_ticket;

    if (ms_engine.tickets.count >= MS_TICKETS / 2)
        return ms_fail(MPI_ERR_NO_MEM,
                       "graphs hold %d enqueue calls, which is the limit; "
                       "destroy some graphs",
                       MS_TICKETS / 2);
    do
        gate->ticket = ++last_ticket;
    while (!gate->ticket || ms_map_get(&ms_engine.tickets, gate->ticket));
    return MPI_SUCCESS;
}

void ms_engine_add_graph(void)
{
    ms_engine.enqueued++;
    ms_engine.captured++;
    ms_progress_wake(MS_DOZING | MS_SLEEPING);
}

void ms_engine_remove_graph(void)
{
    ms_engine.captured--;
    ms_engine.enqueued--;
}

void ms_engine_submit(struct ms_gate *gate)
{
    bool is_private = ms_gate_is_private(gate);

    if (is_private)
        ms_engine.has_legacy_gate = true;
    else
        ms_engine.enqueued++;

    gate->next_submitted = NULL; /* a guess, which spares fetching the line twice */
    while (!atomic_compare_exchange_weak(&ms_engine.submitted, &gate->next_submitted, gate))
        ;
    if (!is_private)
        ms_progress_wake(MS_DOZING | MS_SLEEPING);
}

void ms_engine_abandon(void *arg)
{
    struct ms_gate *gate = arg;

    if (ms_engine.has_destroyed_captured)
        return;
    gate->next_abandoned = ms_engine.abandoned;
    while (!atomic_compare_exchange_weak(&ms_engine.abandoned, &gate->next_abandoned, gate))
        ;
    ms_export_may_have_ended = true;
}

static void admit(struct ms_gate *gate)
{
    struct ms_gate_queue *queue = &gate->stream->gates;

    /* The program's thread wrote all this; fetch it now, not when the stream waits for us. */
    ms_gate_prefetch(gate);

    if (ms_gate_is_captured(gate))
        ms_engine.captured++;
    if (gate->ticket) {
        ms_must(ms_map_put(&ms_engine.tickets, gate->ticket, gate));
        if (!ms_gate_is_captured(gate))
            ms_list_append(&ms_engine.ticketed, &gate->link);
        return;
    }
    if (!queue->gates.first)
        ms_list_append(&ms_engine.queues, &queue->link);
    ms_list_append(&queue->gates, &gate->link);
}

void ms_engine_admit_submitted(void)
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
