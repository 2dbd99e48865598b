/* The thread sleeps in a signal handler. It blocks all signals but those of faults. */
#include "../lib/harness.h"

#include "freeze.h"

#include <glob.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    NAP_NS = 100000,
    MOST_NAPS = 1000
};

static atomic_bool is_wanted, is_frozen, has_frozen;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

static void stay(int signal)
{
    (void)signal;
    is_frozen = true;
    has_frozen = true;
    for (int naps = 0; is_wanted && naps < MOST_NAPS; naps++)
        nap();
    is_frozen = false;
}

static pid_t find_thread(void)
{
    pid_t found = 0;
    glob_t names;

    CHECK(!glob("/proc/self/task/*/comm", 0, NULL, &names));
    for (size_t i = 0; i < names.gl_pathc && !found; i++) {
        FILE *file = fopen(names.gl_pathv[i], "r");
        char name[32] = "";

        if (file && fgets(name, sizeof name, file) && !strcmp(name, "mpistream\n"))
            found = (pid_t)strtol(names.gl_pathv[i] + strlen("/proc/self/task/"), NULL, 10);
        if (file)
            fclose(file);
    }
    globfree(&names);
    CHECK(found);
    return found;
}

static bool is_asleep(pid_t thread)
{
    char path[64], state = 0;

    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);

    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*s %*s %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

/* While it runs, the thread often has a lock that the program's calls need. */
void freeze_engine(void)
{
    const pid_t thread = find_thread();

    for (int naps = 0; naps < MOST_NAPS && !is_asleep(thread); naps++)
        nap();
    CHECK(
        !sigaction(SIGFPE, &(struct sigaction){.sa_handler = stay, .sa_flags = SA_RESTART}, NULL));
    is_wanted = true;
    has_frozen = false;
    CHECK(!tgkill(getpid(), thread, SIGFPE));
    while (!has_frozen) /* on a busy host it may have gone on again */
        nap();
}

bool thaw_engine(void)
{
    bool was_frozen = is_frozen;

    is_wanted = false;
    while (is_frozen)
        nap();
    return was_frozen;
}
