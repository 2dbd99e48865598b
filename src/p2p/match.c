/* Both tables are hashed on context, source and tag, so that matching takes the same time however
 * many operations are outstanding. A wildcard is hashed like any other value. */
#include "config.h"

#include "p2p/match.h"

#include <mpistream.h>

#include "util/map.h"
#include "util/memory.h"

enum {
    BUCKETS = 1 << 13
};

static struct ms_list receives[BUCKETS];
static struct ms_list arrivals[BUCKETS];
static struct ms_list all_arrivals;
static uint64_t posted_so_far;
static size_t wildcards;

static size_t bucket(uint64_t context, int source, int tag)
{
    return ms_mix(context, (uint64_t)(uint32_t)source << 32 | (uint32_t)tag) % BUCKETS;
}

static struct ms_list *receives_like(const struct ms_pattern *pattern)
{
    return &receives[bucket(pattern->context, pattern->source, pattern->tag)];
}

static bool is_wild(const struct ms_pattern *pattern)
{
    return pattern->source == MPI_ANY_SOURCE || pattern->tag == MPI_ANY_TAG;
}

bool ms_pattern_accepts(const struct ms_pattern *pattern, uint64_t context, int source, int tag)
{
    return pattern->context == context &&
           (pattern->source == source || pattern->source == MPI_ANY_SOURCE) &&
           (pattern->tag == tag || pattern->tag == MPI_ANY_TAG);
}

static bool accepts(const struct ms_pattern *pattern, const struct ms_envelope *envelope)
{
    return ms_pattern_accepts(pattern, envelope->context, envelope->source, envelope->tag) &&
           (pattern->index == envelope->index || pattern->index == MPIX_ANY_INDEX);
}

void ms_match_post(struct ms_posted *posted)
{
    posted->order = ++posted_so_far;
    wildcards += is_wild(&posted->pattern);
    ms_list_append(receives_like(&posted->pattern), &posted->link);
}

void ms_match_withdraw(struct ms_posted *posted)
{
    wildcards -= is_wild(&posted->pattern);
    ms_list_remove(receives_like(&posted->pattern), &posted->link);
}

struct ms_posted *ms_match_receive(const struct ms_envelope *envelope)
{
    struct ms_posted *best = NULL;

    for (int wild = 0; wild < (wildcards ? 4 : 1); wild++) {
        int source = wild & 1 ? MPI_ANY_SOURCE : envelope->source;
        int tag = wild & 2 ? MPI_ANY_TAG : envelope->tag;
        MS_EACH(link, &receives[bucket(envelope->context, source, tag)]) {
            struct ms_posted *posted = MS_CONTAINER(link, struct ms_posted, link);
            if (best && posted->order > best->order)
                break;
            if (accepts(&posted->pattern, envelope))
                best = posted;
            if (best == posted)
                break;
        }
    }
    if (best)
        ms_match_withdraw(best);
    return best;
}

static struct ms_list *arrivals_like(const struct ms_envelope *envelope)
{
    return &arrivals[bucket(envelope->context, envelope->source, envelope->tag)];
}

bool ms_match_keep(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_arrival *arrival = ms_malloc(sizeof *arrival + envelope->payload_bytes);

    if (!arrival)
        return false;
    arrival->envelope = *envelope;
    memcpy(arrival->payload, payload, envelope->payload_bytes);
    ms_list_append(arrivals_like(envelope), &arrival->in_bucket);
    ms_list_append(&all_arrivals, &arrival->in_all);
    return true;
}

struct ms_arrival *ms_match_find(const struct ms_pattern *pattern, const struct ms_arrival *after)
{
    bool wild = is_wild(pattern);
    size_t offset =
        wild ? offsetof(struct ms_arrival, in_all) : offsetof(struct ms_arrival, in_bucket);
    const struct ms_list *list =
        wild ? &all_arrivals : &arrivals[bucket(pattern->context, pattern->source, pattern->tag)];
    struct ms_link *link = list->first;

    if (after)
        link = wild ? after->in_all.next : after->in_bucket.next;
    for (; link; link = link->next) {
        struct ms_arrival *arrival = (struct ms_arrival *)((char *)link - offset);
        if (accepts(pattern, &arrival->envelope))
            return arrival;
    }
    return NULL;
}

void ms_match_remove(struct ms_arrival *arrival)
{
    ms_list_remove(arrivals_like(&arrival->envelope), &arrival->in_bucket);
    ms_list_remove(&all_arrivals, &arrival->in_all);
}

void ms_match_close(void)
{
    MS_EACH(link, &all_arrivals) {
        struct ms_arrival *arrival = MS_CONTAINER(link, struct ms_arrival, in_all);
        ms_match_remove(arrival);
        free(arrival);
    }
}
