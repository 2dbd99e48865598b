/* Writes patches into code that may be running. */
#include "config.h"

#include "interpose/patch.h"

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
#define ms_patch_assemble(...) false
#endif

int ms_patches_open(size_t room, struct ms_patches *patches)
{
    void *all = mmap(NULL, room * sizeof *patches->all, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *patches = (struct ms_patches){.all = all};
    return all == MAP_FAILED ? errno : 0;
}

uintptr_t ms_patches_next_trampoline(const struct ms_patches *patches)
{
    return (uintptr_t)patches->all[patches->count].trampoline.bytes;
}

int ms_patches_add(struct ms_patches *patches, uintptr_t function, uintptr_t target)
{
    struct ms_patch *patch = &patches->all[patches->count++];

    return ms_patch_assemble((uint8_t *)function, target, patch) ? 0 : ENOEXEC;
}

static int protect(void *at, size_t bytes, int more)
{
    char *start = (char *)at - (uintptr_t)at % (uintptr_t)sysconf(_SC_PAGESIZE);
    char *end = (char *)at + bytes;

    __builtin___clear_cache(at, end);
    return mprotect(start, (size_t)(end - start), PROT_READ | PROT_EXEC | more) ? errno : 0;
}

/* The first instruction changes in one store. */
static void store_head(const struct ms_patch *patch, const struct ms_code *code)
{
    if (patch->spin.size == sizeof(uint16_t))
        memcpy(patch->site, code->bytes, sizeof(uint16_t));
    else
        memcpy(patch->site, code->bytes, sizeof(uint32_t));
}

static void write_spin(const struct ms_patch *patch)
{
    store_head(patch, &patch->spin);
}

static void write_tail(const struct ms_patch *patch)
{
    size_t head = patch->spin.size;

    memcpy(patch->site + head, patch->jump.bytes + head, patch->jump.size - head);
}

static void write_head(const struct ms_patch *patch)
{
    store_head(patch, &patch->jump);
}

/* Taking the write permission away interrupts the other cores, which then fetch the new code. */
static int write_all(const struct ms_patches *patches, void (*write_part)(const struct ms_patch *))
{
    int code = 0;

    for (size_t i = 0; i < patches->count && !code; i++) {
        const struct ms_patch *patch = &patches->all[i];

        code = protect(patch->site, patch->jump.size, PROT_WRITE);
        if (!code) {
            write_part(patch);
            code = protect(patch->site, patch->jump.size, 0);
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
int ms_patches_commit(const struct ms_patches *patches)
{
    int code = protect(patches->all, patches->count * sizeof *patches->all, 0);

    code = code ? code : write_all(patches, write_spin);
    code = code ? code : drain();
    code = code ? code : write_all(patches, write_tail);
    return code ? code : write_all(patches, write_head);
}
