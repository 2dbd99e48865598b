/* Keeps the receiver's allowance, and holds senders back. */
#include "config.h"

#include "p2p/flow.h"

#include "engine/engine.h"
#include "util/stall.h"

enum {
    FIRST_ALLOWANCE = 32 << 20,
    MOST_BACKLOG = 16 << 20,
    TRICKLE = 400 << 10, /* for each tick */
    GROWTH = 20          /* one part in so many for each tick: it doubles in 1.4 s */
};

/* The engine's lock guards these. */
static size_t kept, allowance = FIRST_ALLOWANCE, trickled;
static bool has_refused, has_released;

bool ms_flow_admit(size_t bytes)
{
    bool admits = kept < allowance + trickled;

    kept += admits ? bytes : 0;
    has_refused = has_refused || !admits;
    return admits;
}

void ms_flow_release(size_t bytes)
{
    kept -= bytes;
    has_released = true;
}

/* A program that has needed more once will need it again. */
void ms_flow_regulate(bool program_waits)
{
    ms_engine_lock();
    if (has_refused && !has_released && program_waits)
        allowance += allowance / GROWTH;
    else if (has_refused && !has_released)
        trickled += TRICKLE;
    else if (kept < allowance)
        trickled = 0;
    has_refused = has_released = false;
    ms_engine_unlock();
}

void ms_flow_hold_back(void)
{
    struct ms_backoff backoff = {0};

    if (atomic_load_explicit(&ms_transport_backlog, memory_order_relaxed) < MOST_BACKLOG)
        return;

    const char *call = ms_own_mark()->call;
    ms_mark_set(call ? call : "a send whose receiver has too many messages");
    while (ms_transport_backlog >= MOST_BACKLOG)
        ms_engine_pause(ms_engine_try_pass(), &backoff);
    ms_mark_set(call);
}
