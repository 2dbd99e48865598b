/* Catches standard error in a file in memory. */
#include "summary.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char text[256 * KIB];
static int caught, original;

void summary_init(int thread_level)
{
    int provided;

    setenv("MPISTREAM_SUMMARY", "1", 1);
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    test_start();

    char *device = test_alloc(TEST_DEVICE, 1);
    for (int i = 0; i < 3; i++) {
        OK(MPI_Sendrecv_replace(device, 1, MPI_BYTE, (test_rank + 1) % test_size, 0,
                                (test_rank + test_size - 1) % test_size, 0, MPI_COMM_WORLD,
                                MPI_STATUS_IGNORE));
        test_barrier();
    }
    test_free(device);
}

void log_begin(void)
{
    caught = memfd_create("log", 0);
    original = dup(STDERR_FILENO);
    dup2(caught, STDERR_FILENO);
}

static void read_log(void)
{
    ssize_t length = pread(caught, text, sizeof text - 1, 0);

    text[length > 0 ? length : 0] = '\0';
}

void log_end(void)
{
    dup2(original, STDERR_FILENO);
    read_log();
    close(caught);
    close(original);
    caught = 0;
    test_case("the log:\n%.2000s", text);
}

int log_count(const char *phrase)
{
    int count = 0;

    if (caught)
        read_log();
    for (const char *at = text; (at = strstr(at, phrase)); at++)
        count++;
    return count;
}

void summary_finish(void)
{
    test_case("MPI_Finalize");
    log_begin();
    int code = MPI_Finalize();
    log_end();
    CHECK(*text);
    CHECK_EQ(code, MPI_SUCCESS);
}

long summary_count(const char *call, enum summary_column column)
{
    char label[64];
    long value = 0;

    snprintf(label, sizeof label, " %s ", call);
    char *at = strstr(text, label);
    if (!at)
        return 0;
    at += strlen(label);
    for (int i = SUMMARY_CALLS; i <= (int)column; i++)
        value = strtol(at, &at, 10);
    return value;
}

long summary_bypassed(const char *call)
{
    return summary_count(call, SUMMARY_SHARED) + summary_count(call, SUMMARY_MAPPED);
}

long summary_staged(const char *call)
{
    return summary_count(call, SUMMARY_STAGED);
}

long summary_relayed(const char *call)
{
    return summary_count(call, SUMMARY_RELAYED);
}
