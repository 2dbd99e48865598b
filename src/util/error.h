/* Errors: an MPI error class, and a message that the thread keeps until the error is raised. */
#ifndef MS_UTIL_ERROR_H
#define MS_UTIL_ERROR_H

#include <mpi.h>
#include <stdbool.h>

enum {
    MS_ERROR_TEXT = 240
};

/* An error on its way from one thread to another. */
struct ms_error {
    int code;
    char *text;
};

/* These enclose a call into the MPI for a stream. Its error goes to the program's handler later, in
 * the call that synchronizes the stream, so the MPI's own call of that is dropped. MPICH 5 returns
 * success once a handler has run, so the second gives the dropped code in place of that. */
void ms_error_mute(void);
int ms_error_unmute(int code);

/* Whether a handler is not to run for this code. */
bool ms_error_drop(int code);

void ms_error_describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Describes a failure and yields its class. */
#define ms_fail(class, ...) (ms_error_describe(__VA_ARGS__), (class))

static inline int ms_refuse_null(const char *argument)
{
    return ms_fail(MPI_ERR_ARG, "the %s argument is NULL", argument);
}

/* Describes a code, if it is a failure, that a call on one of our private communicators gave. */
int ms_error_from_mpi(int code, const char *doing);

/* Moves the thread's last failure into error, unless that holds one already. */
void ms_error_keep(struct ms_error *error, int code);

/* Makes a kept error the thread's last failure again, and empties it. */
int ms_error_take(struct ms_error *error);

void ms_error_clear(struct ms_error *error);

/* Drops the thread's last failure, which the caller has worked around. Gives its text. */
const char *ms_error_forget(void);

/* The text of the last error raised with this code, if any. */
bool ms_error_detail(int code, char text[MS_ERROR_TEXT]);

/* Whether comm's handler ends the job. */
bool ms_error_is_fatal(MPI_Comm comm);

/* Prints the thread's last failure and ends the job. */
_Noreturn void ms_error_abort(int code);

/* Ends the job on a failure in mid-protocol, from which peers could not recover. */
static inline void ms_must(int err)
{
    if (err)
        ms_error_abort(err);
}

/* Where peers have seen the call. MPI_ERR_NO_MEM would tell the program to make it again. */
static inline int ms_must_have_memory(int err)
{
    if (err == MPI_ERR_NO_MEM)
        ms_error_abort(err);
    return err;
}

/* Returns a failure that we described to the program, past any handler. */
int ms_error_return(int code);

/* Give a failure that we described to the object's handler. Codes that come from the MPI have been
 * there already, and pass through. */
int ms_raise(MPI_Comm comm, int code);
int ms_raise_file(MPI_File file, int code);
int ms_raise_win(MPI_Win win, int code);

#endif
