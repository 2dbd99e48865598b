/* Writes detours into code that may be running. */
#include "config.h"

#include "interpose/detour.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    DRAIN_NS = 1000000 /* of a thread's own time, in which it gets through any prologue */
};

#if !defined(__x86_64__) && !defined(__aarch64__)
#define ms_prologue_move(...) false
#endif

int ms_detours_open(size_t room, struct ms_detours *detours)
{
    void *all = mmap(NULL, room * sizeof *detours->all, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *detours = (struct ms_detours){.all = all};
    return all == MAP_FAILED ? errno : 0;
}

uintptr_t ms_detours_next_trampoline(const struct ms_detours *detours)
{
    return (uintptr_t)detours->all[detours->count].trampoline.bytes;
}

int ms_detours_add(struct ms_detours *detours, uintptr_t function, uintptr_t target)
{
    struct ms_detour *detour = &detours->all[detours->count++];

    return ms_prologue_move((uint8_t *)function, target, detour) ? 0 : ENOEXEC;
}

static int protect(void *at, size_t bytes, int more)
{
    char *start = (char *)at - (uintptr_t)at % (uintptr_t)sysconf(_SC_PAGESIZE);
    char *end = (char *)at + bytes;

    __builtin___clear_cache(at, end);
    return mprotect(start, (size_t)(end - start), PROT_READ | PROT_EXEC | more) ? errno : 0;
}

/* The first instruction changes in one store. */
static void store_head(const struct ms_detour *detour, const struct ms_code *code)
{
    if (detour->spin.size == sizeof(uint16_t))
        memcpy(detour->site, code->bytes, sizeof(uint16_t));
    else
        memcpy(detour->site, code->bytes, sizeof(uint32_t));
}

static void write_spin(const struct ms_detour *detour)
{
    store_head(detour, &detour->spin);
}

static void write_tail(const struct ms_detour *detour)
{
    size_t head = detour->spin.size;

    memcpy(detour->site + head, detour->jump.bytes + head, detour->jump.size - head);
}

static void write_head(const struct ms_detour *detour)
{
    store_head(detour, &detour->jump);
}

/* Taking the write permission away interrupts the other cores, which then fetch the new code. */
static int write_all(const struct ms_detours *detours, void (*write_part)(const struct ms_detour *))
{
    int code = 0;

    for (size_t i = 0; i < detours->count && !code; i++) {
        const struct ms_detour *detour = &detours->all[i];

        code = protect(detour->site, detour->jump.size, PROT_WRITE);
        if (!code) {
            write_part(detour);
            code = protect(detour->site, detour->jump.size, 0);
        }
    }
    return code;
}

static bool is_runnable(int thread)
{
    char text[64];

    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);

    const char *state = strrchr(text, ')'); /* which ends the thread's name */
    return state && (state[2] == 'R' || state[2] == 'D');
}

/* The clock is the one that pthread_getcpuclockid would give. Negative if the thread has ended. */
static int64_t cpu_time_ns(int thread)
{
    struct timespec time = {.tv_sec = -1};

    clock_gettime((clockid_t)(~(unsigned)thread << 3 | 6), &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void await_sleep_or_progress(int thread)
{
    int64_t start = cpu_time_ns(thread);

    for (int64_t now = start; now >= 0 && now < start + DRAIN_NS && is_runnable(thread);
         now = cpu_time_ns(thread))
        usleep(100);
}

static int drain(void)
{
    DIR *threads = opendir("/proc/self/task");

    if (!threads)
        return errno;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        int thread = (int)strtol(entry->d_name, NULL, 10);
        if (thread != syscall(SYS_gettid))
            await_sleep_or_progress(thread);
    }
    closedir(threads);
    return 0;
}

/* A jump replaces several instructions, and no thread may be between those. So threads that arrive
 * spin, while those that have passed leave. */
int ms_detours_commit(const struct ms_detours *detours)
{
    int code = protect(detours->all, detours->count * sizeof *detours->all, 0);

    code = code ? code : write_all(detours, write_spin);
    code = code ? code : drain();
    code = code ? code : write_all(detours, write_tail);
    return code ? code : write_all(detours, write_head);
}
