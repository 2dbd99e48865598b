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
static struct ms_list arrivals[MS_WILDNESSES][BUCKETS];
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

static int wildness_of(const struct ms_pattern *pattern)
{
    return (pattern->source == MPI_ANY_SOURCE) | (pattern->tag == MPI_ANY_TAG) << 1;
}

/* That of the pattern which accepts the message, and is so wild. */
static size_t bucket_for(const struct ms_envelope *envelope, int wildness)
{
    return bucket(envelope->context, wildness & 1 ? MPI_ANY_SOURCE : envelope->source,
                  wildness & 2 ? MPI_ANY_TAG : envelope->tag);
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
    wildcards += wildness_of(&posted->pattern) > 0;
    ms_list_append(receives_like(&posted->pattern), &posted->link);
}

void ms_match_withdraw(struct ms_posted *posted)
{
    wildcards -= wildness_of(&posted->pattern) > 0;
    ms_list_remove(receives_like(&posted->pattern), &posted->link);
}

static inline struct ms_posted *earliest_receive(const struct ms_envelope *envelope)
{
    struct ms_posted *best = NULL;

    for (int wildness = 0; wildness < (wildcards ? MS_WILDNESSES : 1); wildness++) {
        MS_EACH(link, &receives[bucket_for(envelope, wildness)]) {
            struct ms_posted *posted = MS_CONTAINER(link, struct ms_posted, link);
            if (best && posted->order > best->order)
                break;
            if (accepts(&posted->pattern, envelope))
                best = posted;
            if (best == posted)
                break;
        }
    }
    return best;
}

struct ms_posted *ms_match_receive(const struct ms_envelope *envelope)
{
    struct ms_posted *posted = earliest_receive(envelope);

    if (posted)
        ms_match_withdraw(posted);
    return posted;
}

bool ms_match_has_receive(const struct ms_envelope *envelope)
{
    return earliest_receive(envelope);
}

bool ms_match_keep(const struct ms_envelope *envelope, const void *payload)
{
    struct ms_arrival *arrival = ms_malloc(sizeof *arrival + envelope->payload_bytes);

    if (!arrival)
        return false;
    arrival->envelope = *envelope;
    memcpy(arrival->payload, payload, envelope->payload_bytes);
    for (int i = 0; i < MS_WILDNESSES; i++)
        ms_list_append(&arrivals[i][bucket_for(envelope, i)], &arrival->links[i]);
    return true;
}

struct ms_arrival *ms_match_find(const struct ms_pattern *pattern, const struct ms_arrival *after)
{
    int wildness = wildness_of(pattern);
    struct ms_link *link =
        after ? after->links[wildness].next
              : arrivals[wildness][bucket(pattern->context, pattern->source, pattern->tag)].first;

    for (; link; link = link->next) {
        struct ms_arrival *arrival = MS_CONTAINER(link - wildness, struct ms_arrival, links);
        if (accepts(pattern, &arrival->envelope))
            return arrival;
    }
    return NULL;
}

void ms_match_remove(struct ms_arrival *arrival)
{
    for (int i = 0; i < MS_WILDNESSES; i++)
        ms_list_remove(&arrivals[i][bucket_for(&arrival->envelope, i)], &arrival->links[i]);
}

void ms_match_close(void)
{
    for (size_t i = 0; i < BUCKETS; i++)
        MS_EACH(link, &arrivals[0][i]) {
            struct ms_arrival *arrival = MS_CONTAINER(link, struct ms_arrival, links);
            ms_match_remove(arrival);
            free(arrival);
        }
}
