/* The pages are unnamed shared memory, so they go with their processes. */
#include "config.h"

#include "bypass/bootstrap.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bypass/launcher.h"
#include "bypass/segment.h"
#include "util/error.h"
#include "util/runtime.h"
#include "util/shared.h"

struct page {
    _Atomic pid_t owner;
    _Atomic pid_t leader; /* 0 until it has chosen */

    /* The rest is a leader's. Any other process writes an empty list. */
    atomic_bool has_members;
    int count;
    pid_t members[MS_MOST_NEIGHBOURS];
    atomic_int arrived[MS_BOOTSTRAP_ROUNDS];
    char rounds[MS_BOOTSTRAP_ROUNDS][MS_MOST_NEIGHBOURS * MS_BOOTSTRAP_BYTES];
};

static char label[64];
static struct ms_shared_name name;
static struct page *own, *leaders;
static int place, rounds_held;

void ms_bootstrap_begin(void)
{
    unsigned long long job = ms_launcher_job();
    void *at;

    /* Builds whose segments differ do not meet. */
    snprintf(label, sizeof label, "mpistream-%s-%zx-%016llx", PACKAGE_VERSION,
             sizeof(struct ms_segment), job);
    if (!job || own || ms_shared_create_labelled(label, sizeof *own, &name))
        return;
    if (ms_shared_map(&name, sizeof *own, &at)) {
        close(name.fd);
        return;
    }
    own = at;
    own->owner = getpid();
}

static void unmap_page(struct page *page)
{
    if (page && page != own)
        munmap(page, sizeof *page);
}

/* The page of the next process of the job in the listing of /proc, or NULL. */
static struct page *next_page(DIR *processes)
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
        if (((struct page *)at)->owner == pid)
            return at;
        unmap_page(at);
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

static void list_members(DIR *processes)
{
    own->members[own->count++] = own->owner;
    for (struct page *page; (page = next_page(processes)); unmap_page(page)) {
        struct ms_backoff backoff = {0};
        while (!page->leader && pause_for(page->owner, &backoff))
            ;
        if (page->leader == own->owner && own->count < MS_MOST_NEIGHBOURS)
            own->members[own->count++] = page->owner;
    }
}

int ms_bootstrap_join(void)
{
    struct ms_backoff backoff = {0};

    if (!own)
        return 0;

    DIR *processes = opendir("/proc");
    if (!(leaders = next_page(processes)))
        leaders = own;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): next_page() leaves own alone
    own->leader = leaders->owner;
    if (leaders == own)
        list_members(processes);
    own->has_members = true;
    if (processes)
        closedir(processes);
    ms_error_forget(); /* of pages that could not be mapped */

    while (!leaders->has_members)
        if (!pause_for(leaders->owner, &backoff) && !leaders->has_members)
            return 1;
    for (place = 0; place < leaders->count; place++)
        if (leaders->members[place] == own->owner)
            return leaders->count;
    return 1;
}

int ms_bootstrap_allgather(const void *mine, size_t bytes, void *all)
{
    atomic_int *arrived = &leaders->arrived[rounds_held];
    char *round = leaders->rounds[rounds_held++];
    struct ms_backoff backoff = {0};

    memcpy(round + (size_t)place * bytes, mine, bytes);
    ++*arrived;
    for (int i = 0; *arrived < leaders->count; i = (i + 1) % leaders->count)
        if (!pause_for(leaders->members[i], &backoff) && *arrived < leaders->count)
            return ms_fail(MPI_ERR_OTHER, "a rank on this node has ended in MPI_Init");
    memcpy(all, round, (size_t)leaders->count * bytes);
    return MPI_SUCCESS;
}

void ms_bootstrap_end(void)
{
    if (!own)
        return;
    unmap_page(leaders);
    munmap(own, sizeof *own);
    close(name.fd);
    own = leaders = NULL;
}
