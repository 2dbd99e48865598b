/* Counts are kept as the values of a map. */
#include "config.h"

#include "p2p/expected.h"

#include "kernel_route/p2p/suspended.h"

/* A message's key with this set has how many such messages have been taken. */
static const uint64_t taken_bit = UINT64_C(1) << 63;

/* A wildcard is 0, and any other value one more than itself. */
static uint64_t key_of(int source, int tag)
{
    return (uint64_t)(source == MPI_ANY_SOURCE ? 0 : (uint32_t)source + 1) << 32 |
           (tag == MPI_ANY_TAG ? 0 : (uint32_t)tag + 1);
}

static uintptr_t count_of(struct ms_expected *expected, uint64_t key)
{
    return (uintptr_t)ms_map_get(&expected->counts, key);
}

static uintptr_t count_up(struct ms_expected *expected, uint64_t key)
{
    uintptr_t count = count_of(expected, key) + 1;

    if (!expected->err)
        expected->err = ms_map_put(&expected->counts, key, (void *)count);
    return count;
}

static void note(const struct ms_pattern *pattern, void *arg)
{
    struct ms_expected *expected = arg;

    if (pattern->context == expected->context)
        count_up(expected, key_of(pattern->source, pattern->tag));
}

int ms_expected_gather(const struct ms_comm *comm, struct ms_expected *expected)
{
    *expected = (struct ms_expected){.context = comm->context};
    ms_engine_each_expectation(note, expected);
    ms_suspended_each_expectation(comm->channel, note, expected);
    return expected->err;
}

void ms_expected_destroy(struct ms_expected *expected)
{
    ms_map_clear(&expected->counts, NULL);
}

static uintptr_t count_from(struct ms_expected *expected, int source, int tag)
{
    return count_of(expected, key_of(source, tag)) +
           count_of(expected, key_of(source, MPI_ANY_TAG));
}

bool ms_expected_could_match(struct ms_expected *expected, int source, int tag)
{
    return count_from(expected, source, tag) || count_from(expected, MPI_ANY_SOURCE, tag);
}

bool ms_expected_take(struct ms_expected *expected, int source, int tag)
{
    return count_up(expected, key_of(source, tag) | taken_bit) <=
               count_from(expected, source, tag) &&
           !expected->err;
}
