/* Buffers of every kind, and the list that tells an address's kind. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend.h"

struct buffer {
    struct buffer *next;
    char *base;
    size_t bytes;
    enum test_kind kind;
};

const char *const test_kind_names[] = {"device", "pool", "pageable", "pinned", "VMM", "managed"};
const int test_lengths[] = {TEST_SMALL, TEST_LARGE};

static struct buffer *buffers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The link to the buffer that holds `address`, or the null one at the end. Needs the lock. */
static struct buffer **find(const void *address)
{
    struct buffer **link = &buffers;

    while (*link && (uintptr_t)address - (uintptr_t)(*link)->base >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

static char *add(enum test_kind kind, char *base, size_t bytes)
{
    struct buffer *buffer = malloc(sizeof *buffer);

    CHECK(buffer && base);
    *buffer = (struct buffer){.base = base, .bytes = bytes, .kind = kind};
    pthread_mutex_lock(&lock);
    buffer->next = buffers;
    buffers = buffer;
    pthread_mutex_unlock(&lock);
    return base;
}

char *test_alloc(enum test_kind kind, size_t bytes)
{
    bytes = bytes ? bytes : 1;
    return add(kind, kind == TEST_PAGEABLE ? malloc(bytes) : test_backend->alloc(kind, bytes),
               bytes);
}

char *test_vmm_reserve(size_t bytes)
{
    return add(TEST_VMM, test_backend->vmm_reserve(bytes), bytes);
}

void test_vmm_map(char *at, size_t bytes, const char *same_as)
{
    test_backend->vmm_map(at, bytes, same_as);
}

void test_vmm_unmap(char *at, size_t bytes)
{
    test_backend->vmm_unmap(at, bytes);
}

long test_vmm_imported(void)
{
    return test_backend->vmm_imported ? test_backend->vmm_imported() : 0;
}

void test_free(void *base)
{
    pthread_mutex_lock(&lock);
    struct buffer **link = find(base), *buffer = *link;
    CHECK(buffer && buffer->base == base);
    *link = buffer->next;
    pthread_mutex_unlock(&lock);

    if (buffer->kind == TEST_PAGEABLE)
        free(base);
    else
        test_backend->free(buffer->kind, base, buffer->bytes);
    free(buffer);
}

enum test_kind test_kind_of(const void *address)
{
    pthread_mutex_lock(&lock);
    struct buffer *buffer = *find(address);
    enum test_kind kind = buffer ? buffer->kind : TEST_PAGEABLE;
    pthread_mutex_unlock(&lock);
    return kind;
}

void test_memcpy(void *to, const void *from, size_t bytes)
{
    test_backend->copy(to, from, bytes);
}

void test_memset(void *buffer, int value, size_t bytes)
{
    if (test_kind_of(buffer) == TEST_PAGEABLE)
        memset(buffer, value, bytes);
    else
        test_backend->set(buffer, value, bytes);
}

long test_host_memory(void)
{
    FILE *statm = fopen("/proc/self/statm", "r");
    long pages;

    CHECK(statm);
    CHECK(fscanf(statm, "%*s %ld", &pages) == 1);
    fclose(statm);
    return pages * sysconf(_SC_PAGESIZE);
}

long test_device_memory(void)
{
    return test_backend->device_memory();
}

/* Sums what `weigh` gives for each mapping at the twin addresses, which follow the guarded ones. */
static long sum_guarded(long (*weigh)(long bytes, long arg), long arg)
{
    char *lowest = test_alloc(TEST_DEVICE, 1);
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], *dash;
    long sum = 0;

    CHECK(maps);
    test_free(lowest);
    while (fgets(line, sizeof line, maps)) {
        uintptr_t start = strtoul(line, &dash, 16);
        if (strstr(line, "/memfd:") && start - (uintptr_t)lowest < MPIX_GUARDED_TWIN / 2 * 3)
            sum += weigh((long)(strtoul(dash + 1, NULL, 16) - start), arg);
    }
    fclose(maps);
    return sum;
}

static long by_size(long bytes, long unused)
{
    (void)unused;
    return bytes;
}

static long is_for(long bytes, long allocated)
{
    return bytes >= allocated && bytes <= allocated + 64 * KIB;
}

long test_guarded_memory(void)
{
    return sum_guarded(by_size, 0);
}

long test_guarded_mappings(long bytes)
{
    return sum_guarded(is_for, bytes);
}
