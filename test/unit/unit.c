/* Runs the cases of a unit test, and reports the one that fails. */
#include "config.h"

#include "unit.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../lib/job.h"
#include "util/settings.h"

/* Kept ready, since a signal handler may not format. test/run looks for the first word. */
static char preamble[256] = "FAILED in start-up: ";
static uint64_t state;

static void on_signal(int number)
{
    const char *what = number == SIGALRM ? "hung\n" : "crashed\n";
    char line[sizeof preamble + 16];

    if (write(STDERR_FILENO, line, (size_t)(stpcpy(stpcpy(line, preamble), what) - line)) < 0)
        _exit(1);
    raise(number);
}

static void start(void)
{
    static const int signals[] = {SIGALRM, SIGSEGV, SIGBUS, SIGABRT};
    const char *timeout = getenv("TEST_TIMEOUT");
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};

    for (int i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &action, NULL);
    if (timeout)
        alarm((unsigned)strtoul(timeout, NULL, 10));
    CHECK(!ms_settings_read());
}

void unit_run(const char *name, void (*fn)(void), int times)
{
    static bool started;
    const char *first = getenv("TEST_SEED");
    unsigned long long seed = first ? strtoull(first, NULL, 10) : 1;

    if (!started)
        start();
    started = true;
    for (int i = 0; i < times; i++, seed++) {
        snprintf(preamble, sizeof preamble, "FAILED in case %s with TEST_SEED=%llu: ", name, seed);
        state = test_hash(seed);
        fn();
    }
}

int unit_random(int limit)
{
    return (int)(test_hash(++state) % (unsigned)limit);
}

static uint64_t word_at(uint64_t key, size_t offset)
{
    return test_hash(test_hash(key) + offset) | UINT64_C(0x0101010101010101);
}

void unit_fill(void *bytes, size_t count, uint64_t key)
{
    for (size_t at = 0; at < count; at += 8) {
        uint64_t word = word_at(key, at);
        memcpy((char *)bytes + at, &word, count - at < 8 ? count - at : 8);
    }
}

bool unit_holds(const void *bytes, size_t count, uint64_t key)
{
    for (size_t at = 0; at < count; at += 8) {
        uint64_t word = word_at(key, at);
        if (memcmp((const char *)bytes + at, &word, count - at < 8 ? count - at : 8) != 0)
            return false;
    }
    return true;
}

void *unit_alloc(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    CHECK(memory);
    return memory;
}

void unit_fail(const char *file, int line, const char *format, ...)
{
    char message[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "%s%s:%d: %s\n", preamble, file, line, message);
    _exit(1);
}

void unit_check_equal(const char *file, int line, const char *what, long long got, long long want)
{
    if (got != want)
        unit_fail(file, line, "%s is %lld, not %lld", what, got, want);
}
