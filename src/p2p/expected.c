/* Counts are kept as the values of a map. */
#include "config.h"

#include "p2p/expected.h"

#include "kernel_route/p2p/suspended.h"

/* A key's value counts the receives that have it as their pattern, and in its upper half the
 * messages with that source and tag that have been taken. */
static const uint64_t one_receive = 1;
static const uint64_t one_taken = UINT64_C(1) << 32;

/* A wildcard is 0, and any other value one more than itself. */
static uint64_t key_of(int source, int tag)
{
    return (uint64_t)(source == MPI_ANY_SOURCE ? 0 : (uint32_t)source + 1) << 32 |
           (tag == MPI_ANY_TAG ? 0 : (uint32_t)tag + 1);
}

static uint64_t receives_of(struct ms_expected *expected, uint64_t key)
{
    return (uintptr_t)ms_map_get(&expected->counts, key) % one_taken;
}

/* Gives the new value. */
static uint64_t count_up(struct ms_expected *expected, uint64_t key, uint64_t one)
{
    uintptr_t value = (uintptr_t)ms_map_get(&expected->counts, key) + one;

    if (!expected->err)
        expected->err = ms_map_put(&expected->counts, key, (void *)value);
    return value;
}

static void note(const struct ms_pattern *pattern, void *arg)
{
    struct ms_expected *expected = arg;

    if (pattern->context == expected->context)
        count_up(expected, key_of(pattern->source, pattern->tag), one_receive);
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

static bool has_receive_from(struct ms_expected *expected, int source, int tag)
{
    return receives_of(expected, key_of(source, tag)) ||
           receives_of(expected, key_of(source, MPI_ANY_TAG));
}

bool ms_expected_could_match(struct ms_expected *expected, int source, int tag)
{
    return has_receive_from(expected, source, tag) ||
           has_receive_from(expected, MPI_ANY_SOURCE, tag);
}

bool ms_expected_take(struct ms_expected *expected, int source, int tag)
{
    uint64_t value = count_up(expected, key_of(source, tag), one_taken);
    uint64_t receives = value % one_taken + receives_of(expected, key_of(source, MPI_ANY_TAG));

    return value / one_taken <= receives && !expected->err;
}
