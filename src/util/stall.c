/* Follows the marks of the program's threads. */
#include "config.h"

#include "util/stall.h"

#include "util/log.h"

struct ms_mark ms_marks[1 << MS_MARK_BITS];

void ms_stall_conclude(void)
{
    if (ms_settings.stall_abort.value)
        ms_error_abort(ms_fail(MPI_ERR_OTHER, "ending the job, as MPISTREAM_STALL_ABORT asks"));
}

uint64_t ms_marks_current_call(void)
{
    for (uint64_t i = 0; i < sizeof ms_marks / sizeof *ms_marks; i++)
        if (ms_marks[i].call)
            return (i + 1) << 32 | ms_marks[i].calls;
    return 0;
}

bool ms_stall_look_at_marks(void)
{
    static struct {
        unsigned calls;
        uint64_t since; /* 0 once it has been reported */
    } seen[1 << MS_MARK_BITS];
    bool has_any = false;

    for (size_t i = 0; i < sizeof seen / sizeof *seen; i++) {
        const char *call = ms_marks[i].call;
        unsigned calls = ms_marks[i].calls;

        has_any = has_any || call || calls != seen[i].calls;
        if (calls != seen[i].calls) {
            seen[i].calls = calls;
            seen[i].since = ms_now_ns();
        } else if (call && ms_stall_is_due(seen[i].since)) {
            seen[i].since = 0;
            ms_warn(
                "stall: %s has waited over %zu s; likely another rank has not made the matching "
                "call, or this one's stream has not got through its work",
                call, ms_settings.stall.value);
            ms_stall_conclude();
        }
    }
    return has_any;
}
