/* How a test says that it failed, hung or crashed, and in which case. */
#include <execinfo.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend.h"

static const char *context;
/* Kept ready, since a signal handler may not format. test/run looks for the first word. */
static char preamble[512] = "FAILED in start-up: ";
static struct sigaction former[NSIG];

void test_context(const char *name)
{
    context = name;
}

void test_case(const char *format, ...)
{
    char running[256];
    va_list args;

    va_start(args, format);
    vsnprintf(running, sizeof running, format, args);
    va_end(args);
    snprintf(preamble, sizeof preamble, "FAILED on rank %d in case \"%s%s%s\": ", test_rank,
             context ? context : "", context ? ": " : "", running);
}

void test_fail(const char *file, int line, const char *format, ...)
{
    char message[4096];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fflush(stdout);
    fprintf(stderr, "%s%s:%d: %s\n", preamble, file, line, message);
    _exit(1);
}

void test_check_equal(const char *file, int line, const char *what, long long got, long long want)
{
    if (got != want)
        test_fail(file, line, "%s is %lld, not %lld", what, got, want);
}

void test_check_class(const char *file, int line, int err, int class)
{
    char got[MPI_MAX_ERROR_STRING], want[MPI_MAX_ERROR_STRING];
    int actual = MPI_SUCCESS, length;

    if (err != MPI_SUCCESS)
        MPI_Error_class(err, &actual);
    if (actual == class)
        return;
    MPI_Error_string(err, got, &length);
    MPI_Error_string(class, want, &length);
    test_fail(file, line, "got class %d (%s), not %d (%s)", actual, got, class, want);
}

void test_check_status(const char *file, int line, const MPI_Status *status, int source, int tag,
                       int bytes)
{
    int count;

    MPI_Get_count(status, MPI_BYTE, &count);
    test_check_equal(file, line, "the status's source", status->MPI_SOURCE, source);
    test_check_equal(file, line, "the status's tag", status->MPI_TAG, tag);
    test_check_equal(file, line, "the status's count", count, bytes);
}

static void on_mpi_error(MPI_Comm *comm, int *err, ...)
{
    (void)comm;
    CHECK_CLASS(*err, MPI_SUCCESS);
}

static void on_signal(int number)
{
    const char *what = number == SIGALRM ? "hung\n" : "crashed\n";
    char line[sizeof preamble + 16];

    if (write(STDERR_FILENO, line, (size_t)(stpcpy(stpcpy(line, preamble), what) - line)) < 0)
        _exit(1);
    if (number == SIGALRM) {
        void *frames[32];

        backtrace_symbols_fd(frames, backtrace(frames, COUNT_OF(frames)), STDERR_FILENO);
        /* Lets the other ranks say where they are before the launcher ends them. */
        sleep(1);
        _exit(1);
    }
    /* The fault happens again on return, now for the MPI's handler and its backtrace. */
    sigaction(number, &former[number], NULL);
}

void test_report_start(void)
{
    static const int signals[] = {SIGALRM, SIGSEGV, SIGBUS};
    const char *timeout = getenv("TEST_TIMEOUT");
    struct sigaction action = {.sa_handler = on_signal};
    MPI_Errhandler handler;

    test_case("start-up");
    backtrace(&(void *){NULL}, 1); /* the first call loads a library, which a handler may not */
    for (int i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &action, &former[signals[i]]);
    if (timeout)
        alarm((unsigned)strtoul(timeout, NULL, 10));

    MPI_Comm_create_errhandler(on_mpi_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
}

void test_return_errors(MPI_Comm comm)
{
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}
