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

/* The counts are since the last look. A test may have been counted as a call and not yet as a poll.
 */
static enum ms_mark_activity activity_of(const struct ms_mark *mark, unsigned calls, unsigned polls)
{
    if (calls)
        return polls && calls <= polls + 1 ? MS_MARKS_WAIT : MS_MARKS_ADVANCE;
    return mark->call && !mark->awaits_stream ? MS_MARKS_WAIT : MS_MARKS_ELSEWHERE;
}

enum ms_mark_activity ms_stall_look_at_marks(void)
{
    static struct {
        unsigned calls, polls;
        uint64_t since; /* 0 once it has been reported */
    } seen[1 << MS_MARK_BITS];
    enum ms_mark_activity most = MS_MARKS_ELSEWHERE;

    for (size_t i = 0; i < sizeof seen / sizeof *seen; i++) {
        const char *call = ms_marks[i].call;
        unsigned calls = ms_marks[i].calls;
        unsigned polls = ms_marks[i].polls;
        enum ms_mark_activity activity =
            activity_of(&ms_marks[i], calls - seen[i].calls, polls - seen[i].polls);

        most = activity > most ? activity : most;
        seen[i].polls = polls;
        if (calls != seen[i].calls) {
            seen[i].calls = calls;
            seen[i].since = ms_now_ns();
        } else if (call && calls != ms_marks[i].reported && ms_stall_is_due(seen[i].since)) {
            seen[i].since = 0;
            ms_warn(
                "stall: %s has waited over %zu s; likely another rank has not made the matching "
                "call, or this one's stream has not got through its work",
                call, ms_settings.stall.value);
            ms_stall_conclude();
        }
    }
    return most;
}
