/* The hashed tables of p2p/match.c match as two plain queues do: a message takes the earliest
 * receive that accepts it, and a receive or a probe the earliest message. */
#include "config.h"

#include <mpistream.h>
#include <stdlib.h>
#include <string.h>

#include "p2p/match.h"
#include "unit.h"

enum {
    MOST = 3000, /* operations in a case */
    MOST_PAYLOAD = 100
};

/* What a case draws from. Few values make many matches, and many make keys share a bucket. */
static struct {
    int contexts, sources, tags, indexes;
    int wild_one_in;
} range;

/* The model, oldest first. A message's `from` is its number. */
static struct ms_posted *receives[MOST];
static struct ms_envelope messages[MOST];
static int receive_count, message_count;

static bool accepts(const struct ms_pattern *pattern, const struct ms_envelope *message)
{
    if (pattern->context != message->context)
        return false;
    if (pattern->source != MPI_ANY_SOURCE && pattern->source != message->source)
        return false;
    if (pattern->tag != MPI_ANY_TAG && pattern->tag != message->tag)
        return false;
    return pattern->index == MPIX_ANY_INDEX || pattern->index == message->index;
}

/* The first kept message from an index on that the pattern accepts, or message_count. */
static int next_message(const struct ms_pattern *pattern, int from)
{
    while (from < message_count && !accepts(pattern, &messages[from]))
        from++;
    return from;
}

static void forget_receive(int i)
{
    free(receives[i]);
    memmove(receives + i, receives + i + 1, (size_t)(--receive_count - i) * sizeof *receives);
}

static struct ms_envelope draw_message(void)
{
    static uint64_t last_number;
    struct ms_envelope message = {.from = ++last_number};

    /* Contexts differ in either half of the word. */
    message.context = (uint64_t)unit_random(range.contexts);
    message.context <<= unit_one_in(2) ? 40 : 0;
    message.source = unit_random(range.sources);
    message.tag = unit_random(range.tags);
    message.index = (int16_t)unit_random(range.indexes);
    message.payload_bytes = (uint16_t)unit_random(MOST_PAYLOAD);
    return message;
}

static int or_wildcard(int value, int wildcard)
{
    return unit_one_in(range.wild_one_in) ? wildcard : value;
}

static struct ms_pattern draw_pattern(void)
{
    struct ms_envelope like =
        message_count && unit_one_in(4) ? messages[unit_random(message_count)] : draw_message();
    struct ms_pattern pattern = {.context = like.context};

    pattern.source = or_wildcard(like.source, MPI_ANY_SOURCE);
    pattern.tag = or_wildcard(like.tag, MPI_ANY_TAG);
    pattern.index = or_wildcard(like.index, MPIX_ANY_INDEX);
    return pattern;
}

static void check_found(const struct ms_arrival *found, int wanted)
{
    CHECK_EQ(found ? found->envelope.from : 0, wanted < message_count ? messages[wanted].from : 0);
    if (found)
        CHECK(unit_holds(found->payload, messages[wanted].payload_bytes, messages[wanted].from));
}

static void receive(void)
{
    struct ms_pattern pattern = draw_pattern();
    struct ms_arrival *found = ms_match_find(&pattern, NULL);
    int i = next_message(&pattern, 0);

    check_found(found, i);
    if (found) {
        ms_match_remove(found);
        free(found);
        memmove(messages + i, messages + i + 1, (size_t)(--message_count - i) * sizeof *messages);
        return;
    }

    struct ms_posted *posted = unit_alloc(sizeof *posted);
    posted->pattern = pattern;
    ms_match_post(posted);
    receives[receive_count++] = posted;
}

static void arrive(void)
{
    struct ms_envelope message = draw_message();
    char payload[MOST_PAYLOAD];
    int i = 0;

    if (receive_count && unit_one_in(4)) {
        const struct ms_pattern *aim = &receives[unit_random(receive_count)]->pattern;
        message.context = aim->context;
        message.source = aim->source == MPI_ANY_SOURCE ? message.source : aim->source;
        message.tag = aim->tag == MPI_ANY_TAG ? message.tag : aim->tag;
    }
    while (i < receive_count && !accepts(&receives[i]->pattern, &message))
        i++;
    CHECK(ms_match_receive(&message) == (i < receive_count ? receives[i] : NULL));
    if (i < receive_count) {
        forget_receive(i);
        return;
    }
    unit_fill(payload, message.payload_bytes, message.from);
    CHECK(ms_match_keep(&message, payload));
    messages[message_count++] = message;
}

/* A probe walks past the messages that enqueued receives will take. */
static void probe(void)
{
    struct ms_pattern pattern = draw_pattern();
    const struct ms_arrival *found = NULL;
    int i = -1;

    do {
        found = ms_match_find(&pattern, found);
        i = next_message(&pattern, i + 1);
        check_found(found, i);
    } while (found);
}

static void cancel(void)
{
    if (!receive_count)
        return;

    int i = unit_random(receive_count);
    ms_match_withdraw(receives[i]);
    forget_receive(i);
}

static void run(int operations)
{
    int receives_in_ten = 2 + unit_random(7);

    range.contexts = 1 + unit_random(3);
    range.indexes = 1 + unit_random(2);
    range.wild_one_in = 2 << 2 * unit_random(7);
    for (int i = 0; i < operations; i++) {
        if (unit_one_in(8))
            (unit_one_in(2) ? probe : cancel)();
        else
            (unit_random(10) < receives_in_ten ? receive : arrive)();
    }

    /* The next case finds whatever these leave in the tables. */
    while (receive_count)
        cancel();
    ms_match_close();
    message_count = 0;
}

static void few_keys(void)
{
    range.sources = 1 + unit_random(3);
    range.tags = 1 + unit_random(3);
    run(300);
}

static void many_keys(void)
{
    range.sources = 1 + unit_random(200);
    range.tags = 1 << unit_random(31);
    run(MOST);
}

int main(void)
{
    RUN(few_keys, 1000);
    RUN(many_keys, 50);
    return 0;
}
