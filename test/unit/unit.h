/* What the unit tests share: cases, checks and random numbers. None of it needs MPI_Init. */
#ifndef TEST_UNIT_H
#define TEST_UNIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CHECK(claim) ((claim) ? (void)0 : unit_fail(__FILE__, __LINE__, "%s is false", #claim))
#define CHECK_EQ(got, want)                                                                        \
    unit_check_equal(__FILE__, __LINE__, #got, (long long)(got), (long long)(want))

/* Runs a case so many times, with the seeds from TEST_SEED on. A failure, a crash or a hang names
 * the case and its seed. */
#define RUN(fn, times) unit_run(#fn, fn, times)

void unit_run(const char *name, void (*fn)(void), int times);

/* The next number of the running case, below `limit`. For the main thread. */
int unit_random(int limit);

static inline bool unit_one_in(int count)
{
    return !unit_random(count);
}

/* Bytes that depend on the key and their offset alone. None is 0. */
void unit_fill(void *bytes, size_t count, uint64_t key);
bool unit_holds(const void *bytes, size_t count, uint64_t key);

/* Zeroed, and never NULL. */
void *unit_alloc(size_t bytes);

_Noreturn void unit_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void unit_check_equal(const char *file, int line, const char *what, long long got, long long want);

#endif
