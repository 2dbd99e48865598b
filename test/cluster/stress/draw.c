/* What all steps need: choices, memory, checks and waits. */
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../lib/job.h"
#include "stress.h"

bool agree(struct step *step, int times)
{
    return test_random(&step->common, times) == 0;
}

bool choose(struct step *step, int times)
{
    return test_random(&step->thread->own, times) == 0;
}

bool choose_odd(struct step *step, int times)
{
    return choose(step, step->thread->is_calm ? 25 * times : times);
}

bool choose_enqueue(struct step *step)
{
    return step->channel->streamed && !choose_odd(step, 4);
}

static int near(uint64_t *state, const int *thresholds, int count)
{
    static const int offsets[] = {-4, -1, 0, 0, 1, 4};
    int threshold = thresholds[test_random(state, count)];

    return threshold + offsets[test_random(state, COUNT_OF(offsets))];
}

/* The thresholds are lengths at which the library changes its way. */
static int draw_length(uint64_t *state)
{
    static const int small[] = {8, 512, 2 * KIB, TEST_INLINE};
    static const int medium[] = {TEST_INLINE, 32 * KIB, 64 * KIB, 128 * KIB};
    static const int large[] = {512 * KIB, MIB, 4 * MIB};
    int dice = test_random(state, 1000);

    if (dice < 30)
        return 0;
    if (dice < 300)
        return near(state, small, COUNT_OF(small));
    if (dice < 420)
        return near(state, medium, COUNT_OF(medium));
    if (dice < 426)
        return near(state, large, COUNT_OF(large));
    return test_random(state, 8 << test_random(state, 16));
}

int agree_length(struct step *step, int buffers)
{
    int most = step->budget / buffers - SLACK;
    int length = draw_length(&step->common);

    /* Half is left for the step's other buffers, unless this is one of the largest. */
    while (length > (length < MIB ? most / 2 : most - 64 * KIB) && length > 8)
        length /= 2;
    step->budget -= buffers * (length + SLACK);
    return length;
}

char *take(struct step *step, size_t bytes, int alignment)
{
    uint64_t *own = &step->thread->own;
    /* On a GPU, pageable and managed memory would take most of the time. */
    int kind =
        choose_odd(step, test_on_cuda ? 4 : 2) ? 1 + test_random(own, test_kinds - 1) : TEST_DEVICE;

    return take_of_kind(step, kind, bytes, alignment);
}

char *take_of_kind(struct step *step, enum test_kind kind, size_t bytes, int alignment)
{
    struct line *line = step->channel->line;
    uint64_t *own = &step->thread->own;
    size_t start = (line->used + 63) / 64 * 64;

    if (choose(step, 3))
        start += (size_t)(test_random(own, 64) / alignment * alignment);
    line->used = start + bytes;
    CHECK(line->used <= LINE_BYTES);
    trace(step, "%zu bytes of %s memory at %zu", bytes, test_kind_names[kind], start);
    return line->memory[kind] + start;
}

int seed_of(const struct step *step, int piece)
{
    uint64_t place = (uint64_t)step->number << 32 | (uint64_t)step->thread->index << 24 |
                     (uint64_t)step->round << 16 | (uint64_t)piece;

    return (int)(test_hash(place) >> 33);
}

/* A mismatch is reported with the thread and the step, in place of a file and a line. */
void expect(struct step *step, const char *buffer, size_t from, size_t to, int seed)
{
    if (from < to)
        test_expect(step->thread->label, step->number, step->channel->line->q, buffer, from, to,
                    seed);
}

void expect_ints(struct step *step, const char *buffer, size_t count, int seed, int weight)
{
    test_expect_ints(step->thread->label, step->number, step->channel->line->q, buffer, count, seed,
                     weight);
}

void settle(struct thread *thread, struct line *line)
{
    test_sync(line->q);
    for (int i = 0; i < line->claimed; i++) {
        const struct claim *claim = &line->claims[i];
        if (claim->holds)
            test_check_status(thread->label, claim->step, &line->statuses[i], claim->source,
                              claim->tag, claim->bytes);
    }
    line->claimed = 0;
}

void settle_all(struct thread *thread)
{
    for (int i = 0; i < LINES; i++)
        settle(thread, &thread->lines[i]);
}

MPI_Status *claim_statuses(struct step *step, int count, const struct claim *claims)
{
    struct line *line = step->channel->line;

    if (line->claimed + count > CLAIMS)
        settle(step->thread, line);

    MPI_Status *statuses = &line->statuses[line->claimed];
    for (int i = 0; i < count; i++) {
        statuses[i].MPI_TAG = -12345;
        line->claims[line->claimed++] = claims[i];
    }
    return statuses;
}

void be_late(struct step *step)
{
    uint64_t *delays = &step->thread->delays;

    if (!test_random(delays, 4 * test_size))
        usleep(10 << test_random(delays, 9));
}

void before_legacy(struct step *step)
{
    if (!step->channel->streamed)
        test_sync(step->channel->line->q);
}

bool enqueues(struct step *step, const char *call)
{
    bool enqueue = choose_enqueue(step);

    trace(step, "%s, %s", call, test_form_names[!enqueue]);
    if (!enqueue)
        before_legacy(step);
    return enqueue;
}

static void complete_some(struct step *step, int count, MPI_Request *requests, MPI_Status *statuses)
{
    MPI_Status found[2 * MOST_MESSAGES];
    int indices[2 * MOST_MESSAGES];
    uint64_t ways = test_hash(++step->thread->own); /* how many are drawn depends on timing */

    for (int left = count, done; left; left -= done) {
        switch (test_random(&ways, 4)) {
        case 0:
            OK(MPI_Waitsome(count, requests, &done, indices, found));
            break;
        case 1:
            OK(MPI_Testsome(count, requests, &done, indices, found));
            break;
        case 2:
            OK(MPI_Testany(count, requests, indices, &done, found));
            break;
        default:
            OK(MPI_Waitany(count, requests, indices, found));
            done = 1;
        }
        CHECK(done >= 0 && done <= left);
        for (int i = 0; i < done; i++) {
            CHECK(indices[i] >= 0 && indices[i] < count);
            statuses[indices[i]] = found[i];
        }
    }
}

static void complete_on_host(struct step *step, int count, MPI_Request *requests,
                             MPI_Status *statuses)
{
    int way = test_random(&step->thread->own, 4);

    /* These waits copy on a stream of the library's, beside ours. */
    for (int i = 0; i < LINES && step->thread->serial; i++)
        test_sync(step->thread->lines[i].q);
    trace(step, "legacy wait %d for %d requests", way, count);
    if (way == 0)
        complete_some(step, count, requests, statuses);
    for (int done = 0; way == 1 && !done; sched_yield())
        OK(count == 1 ? MPI_Test(requests, &done, statuses)
                      : MPI_Testall(count, requests, &done, statuses));
    if (way > 1)
        OK(count == 1 ? MPI_Wait(requests, statuses) : MPI_Waitall(count, requests, statuses));
}

void complete(struct step *step, int count, MPI_Request *requests, const struct claim *claims)
{
    if (!choose_enqueue(step)) {
        complete_on_host(step, count, requests, claim_statuses(step, count, claims));
        return;
    }

    bool ignore = choose(step, 2);
    MPI_Status *statuses = ignore ? NULL : claim_statuses(step, count, claims);
    trace(step, "enqueued wait for %d requests", count);
    if (count == 1)
        OK(MPIX_Wait_enqueue(requests, ignore ? MPI_STATUS_IGNORE : statuses));
    else
        OK(MPIX_Waitall_enqueue(count, requests, ignore ? MPI_STATUSES_IGNORE : statuses));
}

static bool traces;

__attribute__((constructor)) static void read_environment(void)
{
    traces = getenv("TEST_TRACE");
}

void trace(const struct step *step, const char *format, ...)
{
    char text[256];
    va_list args;

    if (!traces)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "rank %d, %s:%d, communicator %d: %s\n", test_rank, step->thread->label,
            step->number, (int)(step->channel - step->thread->channels), text);
}
