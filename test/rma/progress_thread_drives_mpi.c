/* From MPIX_Start_progress_thread on, the MPI serves a window of its own while the target makes no
 * call. The thread ends when each stream has stopped it, or with MPI. 2 ranks. */
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "../lib/harness.h"

static _Alignas(64) volatile long word; /* MPICH 4.0 rounds the base of a window down */

static int count_threads(void)
{
    glob_t names;
    int count = 0;

    test_linger();
    CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &names));
    for (size_t i = 0; i < names.gl_pathc; i++) {
        FILE *file = fopen(names.gl_pathv[i], "r");
        char name[32];

        count += file && fgets(name, sizeof name, file) && !strcmp(name, "mpistream-async\n");
        if (file)
            fclose(file);
    }
    globfree(&names);
    return count;
}

static void serve(MPI_Win win, long value)
{
    test_barrier();
    if (test_rank == 0) {
        long one = 1, old;

        test_linger();
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
        OK(MPI_Fetch_and_op(&one, &old, MPI_LONG, 1, 0, MPI_SUM, win));
        OK(MPI_Win_unlock(1, win));
        CHECK_EQ(old, value - 1);
    }
    while (test_rank == 1 && word != value)
        sched_yield();
}

int main(void)
{
    MPIX_Stream stream;
    MPI_Win win;

    test_init();
    OK(MPIX_Stream_create(MPI_INFO_NULL, &stream));
    OK(MPI_Win_create((void *)&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));

    test_case("started twice for one stream, and once for another");
    OK(MPIX_Start_progress_thread(MPIX_STREAM_NULL));
    OK(MPIX_Start_progress_thread(MPIX_STREAM_NULL));
    OK(MPIX_Start_progress_thread(stream));
    serve(win, 1);
    CHECK_EQ(count_threads(), 1);

    test_case("stopped twice for one of them");
    OK(MPIX_Stop_progress_thread(MPIX_STREAM_NULL));
    OK(MPIX_Stop_progress_thread(MPIX_STREAM_NULL));
    serve(win, 2);
    OK(MPIX_Stop_progress_thread(stream));
    CHECK_EQ(count_threads(), 0);

    test_case("started again, and never stopped");
    OK(MPIX_Start_progress_thread(stream));
    serve(win, 3);
    OK(MPI_Win_free(&win));
    test_finish();
    CHECK_EQ(count_threads(), 0);
    return 0;
}
