/* A place is a return address, as an offset into the library. */
#include "failing_memory.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_PLACES = 1024,
    MOST_BLOCKS = 1 << 14
};

void *real_malloc(size_t bytes) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *block, size_t bytes) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t bytes) __asm__("__libc_memalign");
void real_free(void *block) __asm__("__libc_free");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uintptr_t library_start, library_bytes;
static const char *spared_path;
static uintptr_t places[MOST_PLACES];
static int place_count, spared_count, allowance = MOST_PLACES;
static _Thread_local uintptr_t last_failed;

static struct {
    void *at;
    uintptr_t place;
} blocks[MOST_BLOCKS];
static int block_count;

static int note_library(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!strstr(object->dlpi_name, "libmpistream.so"))
        return 0;
    library_start = object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_LOAD)
            library_bytes = object->dlpi_phdr[i].p_vaddr + object->dlpi_phdr[i].p_memsz;
    return 1;
}

__attribute__((constructor)) static void find_library(void)
{
    dl_iterate_phdr(note_library, NULL);
}

void failing_memory_start(const char *spared)
{
    FILE *file = fopen(spared, "r");

    for (char line[32]; file && fgets(line, sizeof line, file);)
        places[place_count++] = strtoul(line, NULL, 16);
    if (file)
        fclose(file);
    pthread_mutex_lock(&lock);
    spared_count = place_count;
    spared_path = spared;
    pthread_mutex_unlock(&lock);
}

int failing_memory_allow(int failures)
{
    pthread_mutex_lock(&lock);
    int left = allowance;
    allowance = failures;
    pthread_mutex_unlock(&lock);
    return left;
}

void failing_memory_rewind(void)
{
    pthread_mutex_lock(&lock);
    place_count = spared_count;
    pthread_mutex_unlock(&lock);
}

static bool fails(const void *caller)
{
    uintptr_t place = (uintptr_t)caller - library_start;
    int i = 0;

    if (place >= library_bytes)
        return false;
    pthread_mutex_lock(&lock);
    while (i < place_count && places[i] != place)
        i++;
    bool is_new = spared_path && allowance && i == place_count;
    allowance -= is_new;
    if (is_new)
        last_failed = places[place_count++] = place;
    pthread_mutex_unlock(&lock);
    if (is_new)
        errno = ENOMEM;
    return is_new;
}

static void *track(void *at, const void *caller)
{
    uintptr_t place = (uintptr_t)caller - library_start;

    if (!at || at == MAP_FAILED || place >= library_bytes)
        return at;
    pthread_mutex_lock(&lock);
    if (block_count == MOST_BLOCKS)
        abort();
    blocks[block_count].at = at;
    blocks[block_count++].place = place;
    pthread_mutex_unlock(&lock);
    return at;
}

static void forget(const void *at)
{
    pthread_mutex_lock(&lock);
    for (int i = block_count - 1; at && i >= 0; i--)
        if (blocks[i].at == at)
            blocks[i] = blocks[--block_count];
    pthread_mutex_unlock(&lock);
}

#define CALLER __builtin_return_address(0)

void *malloc(size_t size)
{
    return fails(CALLER) ? NULL : track(real_malloc(size), CALLER);
}

void *calloc(size_t nmemb, size_t size)
{
    return fails(CALLER) ? NULL : track(real_calloc(nmemb, size), CALLER);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails(CALLER) ? NULL : track(real_memalign(alignment, size), CALLER);
}

void *realloc(void *ptr, size_t size)
{
    if (fails(CALLER))
        return NULL;
    forget(ptr);
    return track(real_realloc(ptr, size), CALLER);
}

char *strdup(const char *s)
{
    size_t bytes = strlen(s) + 1;
    char *copy = fails(CALLER) ? NULL : track(real_malloc(bytes), CALLER);

    return copy ? memcpy(copy, s, bytes) : NULL;
}

void free(void *ptr)
{
    forget(ptr);
    real_free(ptr);
}

/* A fixed mapping lies within one that is tracked already. */
void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    if (fails(CALLER))
        return MAP_FAILED;

    void *at = (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
    return addr || prot == PROT_NONE ? at : track(at, CALLER);
}

int munmap(void *addr, size_t len)
{
    forget(addr);
    return (int)syscall(SYS_munmap, addr, len);
}

int PMPI_Abort(MPI_Comm comm, int errorcode)
{
    FILE *file = errorcode == MPI_ERR_NO_MEM && last_failed ? fopen(spared_path, "a") : NULL;

    (void)comm;
    if (file) {
        fprintf(file, "%zx\n", (size_t)last_failed);
        fclose(file);
    }
    _exit(errorcode);
}

int failing_memory_places(void)
{
    for (int i = 0; getenv("TEST_TRACE") && i < place_count; i++)
        printf("place 0x%zx%s\n", (size_t)places[i], i < spared_count ? " ends the job" : "");
    return place_count - spared_count;
}

int failing_memory_leaks(void)
{
    for (int i = 0; i < block_count; i++)
        printf("leaked: a block from offset 0x%zx\n", (size_t)blocks[i].place);
    return block_count;
}
