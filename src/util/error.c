/* Keeps the text of errors and hands them to MPI's handlers.
 *
 * Our codes are the bare classes, since not every MPI can add codes to a predefined class. The text
 * reaches the program through MPI_Error_string, or standard error when the handler is fatal. */
#include "config.h"

#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/log.h"

static _Thread_local struct {
    bool unraised;
    int raised;
    char text[MS_ERROR_TEXT];
    char raised_text[MS_ERROR_TEXT];
} last;

void ms_error_describe(const char *format, ...)
{
    char text[MS_ERROR_TEXT]; /* an argument may be the previous text */
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(last.text, text, sizeof text);
    last.unraised = true;
}

static _Thread_local bool is_muted;
static _Thread_local int dropped;

void ms_error_mute(void)
{
    is_muted = true;
    dropped = MPI_SUCCESS;
}

int ms_error_unmute(int code)
{
    is_muted = false;
    return code ? code : dropped;
}

bool ms_error_drop(int code)
{
    dropped = code;
    return is_muted;
}

int ms_error_from_mpi(int code, const char *doing)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    int class;

    if (!code)
        return MPI_SUCCESS;
    PMPI_Error_class(code, &class);
    PMPI_Error_string(code, text, &length);
    const char *cause = strrchr(text, '\n'); /* MPICH ends its stack with the cause */
    return ms_fail(class, "%s: %s", doing, cause && cause[1] ? cause + 1 : text);
}

void ms_error_keep(struct ms_error *error, int code)
{
    if (code && !error->code) {
        error->code = code;
        error->text = last.unraised ? strdup(last.text) : NULL;
    }
    if (code)
        last.unraised = false;
}

int ms_error_take(struct ms_error *error)
{
    int code = error->code;

    if (code)
        ms_error_describe("%s", error->text ? error->text : "an operation failed");
    ms_error_clear(error);
    return code;
}

void ms_error_clear(struct ms_error *error)
{
    free(error->text);
    *error = (struct ms_error){0};
}

const char *ms_error_forget(void)
{
    last.unraised = false;
    return last.text;
}

bool ms_error_detail(int code, char text[MS_ERROR_TEXT])
{
    if (!code || code != last.raised)
        return false;
    memcpy(text, last.raised_text, MS_ERROR_TEXT);
    return true;
}

/* Consumes the reference. */
static bool ends_job(MPI_Errhandler handler)
{
    bool fatal = handler == MPI_ERRORS_ARE_FATAL;

#ifdef MPI_ERRORS_ABORT
    fatal = fatal || handler == MPI_ERRORS_ABORT;
#endif
    PMPI_Errhandler_free(&handler);
    return fatal;
}

bool ms_error_is_fatal(MPI_Comm comm)
{
    MPI_Errhandler handler;

    return PMPI_Comm_get_errhandler(comm, &handler) || ends_job(handler);
}

/* Launchers drop output that is still in the pipe when the job is aborted. */
static void last_words(void)
{
    ms_warn("%s", last.text);
    usleep(50000);
}

void ms_error_abort(int code)
{
    last_words();
    PMPI_Abort(MPI_COMM_WORLD, code);
    _exit(code);
}

static bool claim(int code)
{
    if (!code || !last.unraised)
        return false;
    last.unraised = false;
    last.raised = code;
    memcpy(last.raised_text, last.text, MS_ERROR_TEXT);
    return true;
}

int ms_error_return(int code)
{
    claim(code);
    return code;
}

int ms_raise(MPI_Comm comm, int code)
{
    if (!claim(code))
        return code;
    if (comm == MPI_COMM_NULL)
        comm = MPI_COMM_WORLD;
    if (ms_error_is_fatal(comm))
        last_words();
    PMPI_Comm_call_errhandler(comm, code);
    return code;
}

int ms_raise_file(MPI_File file, int code)
{
    MPI_Errhandler handler;

    if (!claim(code))
        return code;
    if (PMPI_File_get_errhandler(file, &handler) || ends_job(handler))
        last_words();
    PMPI_File_call_errhandler(file, code);
    return code;
}

int ms_raise_win(MPI_Win win, int code)
{
    MPI_Errhandler handler;

    if (!claim(code))
        return code;
    if (PMPI_Win_get_errhandler(win, &handler) || ends_job(handler))
        last_words();
    PMPI_Win_call_errhandler(win, code);
    return code;
}
