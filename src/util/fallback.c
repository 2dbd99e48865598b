/* What each fallback has to cost before it is worth a warning. */
#include "config.h"

#include "util/fallback.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "util/error.h"
#include "util/list.h"
#include "util/log.h"
#include "util/wait.h"

enum {
    SMALL = 16 << 10, /* up to here, the way through the host is about as quick */
    LARGE = 1 << 20,
    MUCH = 16 << 20,
    SLOWEST_NS_PER_BYTE = 4 /* a call that takes longer has waited for a late rank */
};

/* The library tries again within a second, so a failure that lasts two is not a passing one. One
 * that has not been noted for long is taken for a new one. */
static const uint64_t lasting_ns = 2000000000;
static const uint64_t forgotten_ns = 10000000000;

static const char through_host[] = "device data goes through the host even within a node";

static const struct policy {
    const char *what;
    size_t each;   /* bytes that an operation needs to count */
    size_t total;  /* of those that do */
    bool may_pass; /* then it also has to last */
    bool is_mild;  /* it takes less than several times as long */
} policies[MS_FALLBACKS] = {
    [MS_FALLBACK_NO_NEIGHBOURS] = {through_host, SMALL + 1},
    [MS_FALLBACK_NO_PEER_ACCESS] = {through_host, SMALL + 1, MUCH},
    [MS_FALLBACK_NO_IPC] = {through_host, .may_pass = true},
    [MS_FALLBACK_NO_VMM] = {"a peer's VMM memory is not mapped", .may_pass = true},
    [MS_FALLBACK_NO_KERNELS] = {"the driver makes the copies, and the host reduces", SMALL + 1,
                                MUCH, true},
    [MS_FALLBACK_NO_DEVICE_STAGING] = {through_host, SMALL + 1, MUCH, true},
    [MS_FALLBACK_NO_PINNED_STAGING] = {"device data is staged in pageable memory", SMALL + 1, MUCH,
                                       true},
    [MS_FALLBACK_USER_OP] = {"device data is reduced on the host", LARGE},
    [MS_FALLBACK_NO_ROUNDS] = {"device data is reduced on the host", SMALL + 1, MUCH},
    [MS_FALLBACK_MIRROR] = {"a window's device memory is mirrored on the host", SMALL + 1, MUCH},
    [MS_FALLBACK_NO_NCCL] = {"a collective between nodes takes the library's own route", LARGE},
    [MS_FALLBACK_NOT_DIRECT] = {"large collectives between nodes are staged whole for the MPI",
                                LARGE, .is_mild = true},
};

/* Threads that race may miscount an operation, but only one of them warns. */
static struct cost {
    atomic_size_t bytes;
    _Atomic uint64_t first_ns, last_ns; /* last_ns is 0 while there is no failure */
    _Atomic uint64_t spent_ns;
    atomic_bool has_warned;
} costs[MS_FALLBACKS];

static bool has_lasted(struct cost *cost)
{
    uint64_t now = ms_now_ns();
    uint64_t last = atomic_exchange(&cost->last_ns, now);

    if (!last || now > last + forgotten_ns) {
        cost->first_ns = now;
        cost->bytes = 0;
    }
    return cost->first_ns && now > cost->first_ns + lasting_ns;
}

static bool has_cost_enough(const struct policy *policy, struct cost *cost, size_t bytes)
{
    if (cost->has_warned || bytes < policy->each)
        return false;

    bool lasts = !policy->may_pass || has_lasted(cost);
    cost->bytes += bytes;
    return lasts && cost->bytes >= policy->total;
}

__attribute__((format(printf, 2, 0))) static void warn(enum ms_fallback kind, const char *format,
                                                       va_list args)
{
    char text[2 * MS_ERROR_TEXT];

    if (atomic_exchange(&costs[kind].has_warned, true))
        return;
    vsnprintf(text, sizeof text, format, args);
    ms_warn("%s, which takes %s as long: %s", policies[kind].what,
            policies[kind].is_mild ? "up to twice" : "several times", text);
}

void ms_fallback_note(enum ms_fallback kind, size_t bytes, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (has_cost_enough(&policies[kind], &costs[kind], bytes))
        warn(kind, format, args);
    va_end(args);
}

void ms_fallback_note_time(enum ms_fallback kind, size_t bytes, uint64_t ns, const char *format,
                           ...)
{
    const uint64_t without_waits = MS_MIN(ns, bytes * SLOWEST_NS_PER_BYTE);
    va_list args;

    va_start(args, format);
    if (bytes >= policies[kind].each &&
        atomic_fetch_add(&costs[kind].spent_ns, without_waits) > lasting_ns)
        warn(kind, format, args);
    va_end(args);
}

void ms_fallback_warn(enum ms_fallback kind, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    warn(kind, format, args);
    va_end(args);
}

void ms_fallback_end(enum ms_fallback kind)
{
    costs[kind].first_ns = 0;
    costs[kind].last_ns = 0;
}
