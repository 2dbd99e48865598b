/* Sheets are unnamed shared memory, so they go with their processes. */
#include "config.h"

#include "bypass/roll.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bypass/launcher.h"
#include "util/error.h"
#include "util/runtime.h"
#include "util/shared.h"

struct sheet {
    _Atomic pid_t signer;
    _Atomic pid_t keeper; /* 0 until it has chosen */

    /* The rest is a keeper's. Any other signer writes an empty roll. */
    atomic_bool has_roll;
    int count;
    pid_t roll[MS_ROLL_MOST];
    atomic_int arrived[MS_ROLL_ROUNDS];
    char rounds[MS_ROLL_ROUNDS][MS_ROLL_MOST * MS_ROLL_BYTES];
};

static char label[64];
static struct ms_shared_name name;
static struct sheet *own, *keepers;
static int place, rounds_held;

void ms_roll_sign(void)
{
    unsigned long long job = ms_launcher_job();
    void *at;

    snprintf(label, sizeof label, "mpistream-%s-%016llx", PACKAGE_VERSION, job);
    if (!job || own || ms_shared_create_labelled(label, sizeof *own, &name))
        return;
    if (ms_shared_map(&name, sizeof *own, &at)) {
        close(name.fd);
        return;
    }
    own = at;
    own->signer = getpid();
}

static void put_down(struct sheet *sheet)
{
    if (sheet && sheet != own)
        munmap(sheet, sizeof *sheet);
}

/* The sheet of the next signer in the listing of /proc, or NULL. */
static struct sheet *next_sheet(DIR *processes)
{
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct ms_shared_name found;
        void *at;

        if (pid == getpid())
            return own;
        if (!pid || !ms_shared_find(pid, label, sizeof *own, &found) ||
            ms_shared_map(&found, sizeof *own, &at))
            continue;
        if (((struct sheet *)at)->signer == pid)
            return at;
        put_down(at);
    }
    return NULL;
}

/* False if the process has ended. It may still need our MPI to get through its own MPI_Init. */
static bool pause_for(pid_t pid, struct ms_backoff *backoff)
{
    sched_yield();
    ms_runtime_poke();
    ms_backoff_pause(backoff);
    return !kill(pid, 0);
}

static void write_roll(DIR *processes)
{
    own->roll[own->count++] = own->signer;
    for (struct sheet *sheet; (sheet = next_sheet(processes)); put_down(sheet)) {
        struct ms_backoff backoff = {0};
        while (!sheet->keeper && pause_for(sheet->signer, &backoff))
            ;
        if (sheet->keeper == own->signer && own->count < MS_ROLL_MOST)
            own->roll[own->count++] = sheet->signer;
    }
}

int ms_roll_call(void)
{
    struct ms_backoff backoff = {0};

    if (!own)
        return 0;

    DIR *processes = opendir("/proc");
    if (!(keepers = next_sheet(processes)))
        keepers = own;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): next_sheet() leaves own alone
    own->keeper = keepers->signer;
    if (keepers == own)
        write_roll(processes);
    own->has_roll = true;
    if (processes)
        closedir(processes);
    ms_error_forget(); /* of sheets that could not be mapped */

    while (!keepers->has_roll)
        if (!pause_for(keepers->signer, &backoff) && !keepers->has_roll)
            return 1;
    for (place = 0; place < keepers->count; place++)
        if (keepers->roll[place] == own->signer)
            return keepers->count;
    return 1;
}

int ms_roll_gather(const void *mine, size_t bytes, void *all)
{
    atomic_int *arrived = &keepers->arrived[rounds_held];
    char *round = keepers->rounds[rounds_held++];
    struct ms_backoff backoff = {0};

    memcpy(round + (size_t)place * bytes, mine, bytes);
    ++*arrived;
    for (int i = 0; *arrived < keepers->count; i = (i + 1) % keepers->count)
        if (!pause_for(keepers->roll[i], &backoff) && *arrived < keepers->count)
            return ms_fail(MPI_ERR_OTHER, "a rank on this node has ended in MPI_Init");
    memcpy(all, round, (size_t)keepers->count * bytes);
    return MPI_SUCCESS;
}

void ms_roll_leave(void)
{
    if (!own)
        return;
    put_down(keepers);
    munmap(own, sizeof *own);
    close(name.fd);
    own = keepers = NULL;
}
