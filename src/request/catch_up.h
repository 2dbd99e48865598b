/* What a call does last, if it can tell the program anything about another rank: the work that was
 * left to the program's threads. */
#ifndef MS_REQUEST_CATCH_UP_H
#define MS_REQUEST_CATCH_UP_H

#include "engine/user_op.h"
#include "engine/watchdog.h"
#include "request/freed.h"
#include "transport/export.h"
#include "util/stall.h"

/* If another thread has done the work, these loads order it before the caller's return. */
static inline void ms_catch_up(void)
{
    if (ms_user_op_awaits_program)
        ms_user_op_catch_up();
    if (ms_freed_count)
        ms_freed_progress();
    if (ms_export_may_have_ended) /* as with a graph */
        ms_watchdog_await_unmapping("a call after the end of a graph or a request");
}

static inline void ms_catch_up_at_end(const bool *unused)
{
    (void)unused;
    ms_catch_up();
}

/* Opens the block of such a call. At its end the mark is cleared first. */
#define MS_HEARS_FROM_PEERS(call)                                                                  \
    __attribute__((cleanup(ms_catch_up_at_end))) const bool ms_catches_up = true;                  \
    MS_WAITS_IN(call)

#endif
