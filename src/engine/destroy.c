/* Destroys gates that are through.
 *
 * A gate's memory is next used by a thread that enqueues, so such threads get spent gates, in
 * bundles. The engine destroys what none comes for. */
#include "config.h"

#include "engine/destroy.h"

#include "engine/engine.h"

enum {
    BUNDLE = 7, /* as many blocks of one size as malloc keeps at hand for a thread */
    MOST_RETIRED = 200,
    LONGEST_RETIRED_NS = 200000
};

static struct {
    _Alignas(64) _Atomic(struct ms_link *) bundle; /* for the next thread that enqueues */

    /* The engine's lock guards these. */
    _Alignas(64) struct ms_list gates;
    unsigned count;
    uint64_t idle_since; /* 0 until a pass has been idle; UINT64_MAX once all are destroyed */
} retired;

void ms_engine_retire(struct ms_gate *gate)
{
    if (gate->ticket)
        ms_map_remove(&ms_engine.tickets, gate->ticket);
    if (ms_gate_is_captured(gate))
        ms_engine.captured--;
    if (ms_gate_is_private(gate))
        ms_engine.has_legacy_gate = false;
    ms_list_append(&retired.gates, &gate->link);
    retired.count++;
    retired.idle_since = 0;
}

static void destroy_gates(struct ms_link *first)
{
    long count = 0;

    MS_EACH(link, &(struct ms_list){.first = first})
        ms_gate_prefetch(ms_gate_of(link));
    MS_EACH(link, &(struct ms_list){.first = first}) {
        count += !ms_gate_is_private(ms_gate_of(link));
        ms_gate_destroy(ms_gate_of(link));
    }
    ms_engine.enqueued -= count;
}

void ms_engine_collect(void)
{
    if (atomic_load_explicit(&retired.bundle, memory_order_relaxed))
        destroy_gates(atomic_exchange(&retired.bundle, NULL));
}

void ms_engine_flush_retired(void)
{
    ms_engine_collect();
    destroy_gates(ms_list_take(&retired.gates).first);
    retired.count = 0;
    retired.idle_since = UINT64_MAX;
}

void ms_engine_tend_retired(void)
{
    if (retired.count > MOST_RETIRED)
        ms_engine_flush_retired();
    if (ms_engine.worked || retired.idle_since == UINT64_MAX)
        return;
    if (retired.count >= BUNDLE && !retired.bundle) {
        retired.bundle = ms_list_take(&retired.gates).first;
        retired.count = 0;
    } else if (!retired.idle_since) {
        retired.idle_since = ms_now_ns();
    } else if (ms_now_ns() - retired.idle_since > LONGEST_RETIRED_NS) {
        ms_engine_flush_retired();
    }
}
