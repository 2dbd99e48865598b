/* A program that has asked for no threads may call MPI from its error handlers and the callbacks of
 * its generalized requests, though the library has raised the thread level. */
#include <stdio.h>
#include <stdlib.h>

#include "../lib/harness.h"

static int calls;

static void call_mpi(void)
{
    MPI_Comm copy;

    OK(MPI_Comm_dup(MPI_COMM_SELF, &copy));
    OK(MPI_Comm_free(&copy));
    calls++;
}

static void expect_calls(int count)
{
    CHECK_EQ(calls, count);
    calls = 0;
}

/* ---- Generalized requests ---- */

static int query(void *state, MPI_Status *status)
{
    (void)state;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_BYTE, 7);
}

static int release(void *state)
{
    CHECK(state == &calls);
    call_mpi();
    return MPI_SUCCESS;
}

static int cancel(void *state, int complete)
{
    CHECK(state == &calls && !complete);
    call_mpi();
    return MPI_SUCCESS;
}

static void generalized_requests(void)
{
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int count;

    test_case("generalized requests");
    for (int i = 0; i < 3; i++)
        OK(MPI_Grequest_start(query, release, cancel, &calls, &requests[i]));
    OK(MPI_Cancel(&requests[0]));
    expect_calls(1);
    for (int i = 0; i < 3; i++)
        OK(MPI_Grequest_complete(requests[i]));
    OK(MPI_Wait(&requests[0], &statuses[0]));
    expect_calls(1);
    OK(MPI_Waitall(2, &requests[1], &statuses[1]));
    expect_calls(2);
    OK(MPI_Get_count(&statuses[2], MPI_BYTE, &count));
    CHECK_EQ(count, 7);
}

/* ---- Error handlers ---- */

// NOLINTBEGIN(readability-non-const-parameter): these have the types of MPI's handlers
static void on_comm(MPI_Comm *comm, int *code, ...)
{
    CHECK(*comm == MPI_COMM_WORLD);
    CHECK_CLASS(*code, MPI_ERR_RANK);
    call_mpi();
}

static MPI_Win window;

static void on_window(MPI_Win *win, int *code, ...)
{
    CHECK(*win == window);
    CHECK_CLASS(*code, MPI_ERR_RANK);
    call_mpi();
}

static void on_file(MPI_File *file, int *code, ...)
{
    MPI_Offset size;

    CHECK(*code != MPI_SUCCESS);
    OK(MPI_File_get_size(*file, &size));
    call_mpi();
}

#define HANDLER(n)                                                                                 \
    static void handler_##n(MPI_Comm *comm, int *code, ...)                                        \
    {                                                                                              \
        on_comm(comm, code);                                                                       \
        calls += (n);                                                                              \
    }
#define NAME(n) handler_##n,
#define TEN(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7) X(n##8) X(n##9)
#define FORTY(X) TEN(X, 1) TEN(X, 2) TEN(X, 3) TEN(X, 4)
FORTY(HANDLER)
// NOLINTEND(readability-non-const-parameter)

static void communicator_handlers(void)
{
    static MPI_Comm_errhandler_function *const functions[] = {FORTY(NAME)};
    MPI_Errhandler handler;

    test_case("many handlers of a communicator");
    for (int i = 0; i < COUNT_OF(functions); i++) {
        OK(MPI_Comm_create_errhandler(functions[i], &handler));
        OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler));
        OK(MPI_Errhandler_free(&handler));
        MPI_Send(NULL, 0, MPI_INT, test_size, 0, MPI_COMM_WORLD);
        expect_calls(11 + i);
        MPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_RANK);
        expect_calls(11 + i);
    }
    OK(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL));
}

static void window_handler(void)
{
    MPI_Errhandler handler;
    void *base;

    test_case("a window's handler");
    OK(MPI_Win_allocate(16, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window));
    OK(MPI_Win_create_errhandler(on_window, &handler));
    OK(MPI_Win_set_errhandler(window, handler));
    OK(MPI_Errhandler_free(&handler));
    MPI_Win_lock(MPI_LOCK_SHARED, test_size, 0, window);
    expect_calls(1);
    OK(MPI_Win_free(&window));
}

static void file_handler(void)
{
    int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Errhandler handler;
    MPI_File file;
    char path[4096];

    test_case("a file's handler");
    snprintf(path, sizeof path, "%s/file%d", getenv("TMPDIR") ? getenv("TMPDIR") : ".", test_rank);
    OK(MPI_File_open(MPI_COMM_SELF, path, mode, MPI_INFO_NULL, &file));
    OK(MPI_File_create_errhandler(on_file, &handler));
    OK(MPI_File_set_errhandler(file, handler));
    OK(MPI_Errhandler_free(&handler));
    MPI_File_read(file, path, -1, MPI_CHAR, MPI_STATUS_IGNORE);
    expect_calls(1);
    OK(MPI_File_close(&file));
}

int main(void)
{
    int level;

    test_init();
    OK(PMPI_Query_thread(&level));
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    generalized_requests();
    communicator_handlers();
    window_handler();
    file_handler();
    return test_finish();
}
