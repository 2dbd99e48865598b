/* Hands retired gates from the engine to the threads that enqueue. */
#include "config.h"

#include "engine/retired.h"

#include "engine/engine.h"

enum {
    BUNDLE = 7, /* as many blocks of one size as malloc keeps at hand for a thread */
    MOST_WAITING = 200,
    LONGEST_WAIT_NS = 200000
};

enum shelf_state {
    EMPTY,
    FULL,
    TAKEN
};

static struct {
    _Alignas(64) _Atomic enum shelf_state state;
    struct ms_gate *gates[BUNDLE];
} shelf;

static struct {
    _Alignas(64) struct ms_list gates;
    unsigned count;
    bool shelved;   /* the shelf may still be full */
    uint64_t since; /* the last bundle was shelved, or the first gate came */
} waiting;

void ms_retired_collect(void)
{
    enum shelf_state full = FULL;
    struct ms_gate *gates[BUNDLE];

    if (atomic_load_explicit(&shelf.state, memory_order_relaxed) != FULL ||
        !atomic_compare_exchange_strong(&shelf.state, &full, TAKEN))
        return;
    for (int i = 0; i < BUNDLE; i++)
        ms_prefetch(gates[i] = shelf.gates[i], sizeof **gates + sizeof(struct ms_entry));
    atomic_store_explicit(&shelf.state, EMPTY, memory_order_release);

    for (int i = 0; i < BUNDLE; i++)
        ms_gate_prefetch(gates[i]);
    for (int i = 0; i < BUNDLE; i++)
        ms_gate_destroy(gates[i]);
}

void ms_retired_add(struct ms_gate *gate)
{
    if (!waiting.count++ && !waiting.shelved)
        waiting.since = ms_now_ns();
    ms_list_append(&waiting.gates, &gate->link);
}

static struct ms_gate *take_oldest(void)
{
    struct ms_link *link = waiting.gates.first;

    ms_list_remove(&waiting.gates, link);
    waiting.count--;
    return MS_CONTAINER(link, struct ms_gate, link);
}

void ms_retired_flush(void)
{
    long count = waiting.count;

    ms_retired_collect();
    waiting.shelved = false;
    while (waiting.count)
        ms_gate_destroy(take_oldest());
    ms_engine.enqueued -= count;
}

void ms_retired_tend(bool idle)
{
    if (idle && waiting.count >= BUNDLE &&
        atomic_load_explicit(&shelf.state, memory_order_acquire) == EMPTY) {
        for (int i = 0; i < BUNDLE; i++)
            shelf.gates[i] = take_oldest();
        atomic_store_explicit(&shelf.state, FULL, memory_order_release);
        ms_engine.enqueued -= BUNDLE;
        waiting.shelved = true;
        waiting.since = ms_now_ns();
    } else if (waiting.count > MOST_WAITING || (idle && (waiting.count || waiting.shelved) &&
                                                ms_now_ns() - waiting.since > LONGEST_WAIT_NS)) {
        ms_retired_flush();
    }
}
