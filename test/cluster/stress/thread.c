/* One thread's row of steps. */
#include "../../lib/job.h"
#include "stress.h"

void channel_open(struct channel *channel, MPI_Comm comm)
{
    channel->comm = comm;
    OK(MPI_Comm_rank(comm, &channel->rank));
    OK(MPI_Comm_size(comm, &channel->size));
}

/* Replaces channel 2 or 3 by one derived from 0 or 1, while work on all may still be enqueued. */
static void derive(struct thread *thread, int index)
{
    struct channel *child = &thread->channels[LINES + index];
    int colors = test_random(&thread->common, 3);
    uint64_t lot = test_hash(thread->common + (uint64_t)test_rank);
    MPI_Comm comm;

    if (child->comm != MPI_COMM_NULL)
        OK(MPI_Comm_free(&child->comm));
    *child = thread->channels[index];
    child->color = colors > 1 && test_size > 2 ? (int)(lot % 2) : 0;
    if (colors)
        OK(MPI_Comm_split(child->comm, child->color, (int)(lot >> 40), &comm));
    else
        OK(MPI_Comm_dup(child->comm, &comm));
    channel_open(child, comm);
}

/* Lets ranks and streams drift apart. */
static void disturb(struct step *step)
{
    struct line *lines = step->thread->lines;
    int which = choose(step, 2);

    be_late(step);
    if (choose(step, 200))
        test_slow(lines[which].q);
    if (choose(step, 50))
        test_depend(lines[which].q, lines[!which].q);
}

/* The MPI's own waits hold their core, so the plain communicator gets few steps. */
static struct channel *draw_channel(struct thread *thread)
{
    static const int shares[] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5, 5};
    struct channel *channel;

    do
        channel = &thread->channels[shares[test_random(&thread->common, COUNT_OF(shares))]];
    while (thread->comms == (channel->plain ? STREAM_COMMS : PLAIN_COMMS));
    return channel;
}

static void make_step(struct thread *thread, int depth)
{
    uint64_t *common = &thread->common;
    struct step step = {.thread = thread, .number = ++thread->steps, .depth = depth, .rounds = 1};

    step.channel = draw_channel(thread);
    step.budget = depth ? INNER_BUDGET : OUTER_BUDGET;
    step.common = test_hash(++*common + (uint64_t)step.channel->color);
    int kind = step.channel->shared ? 0 : test_random(common, 40);
    if (kind != 39 && !test_random(common, 4))
        step.rounds += test_random(common, 4);

    size_t used = step.channel->line->used;
    disturb(&step);
    if (!depth && !step.channel->shared && !test_random(common, 5)) {
        thread->quota -= test_size;
        step_interlude(&step);
    } else if (kind < 20) {
        step.count = 1 + test_random(common, test_random(common, 3) ? 4 : MOST_MESSAGES);
        thread->quota -= 2L * step.count * step.rounds;
        step_messages(&step);
    } else {
        thread->quota -= (long)test_size * step.rounds;
        (kind < 39 ? step_collective : step_race)(&step);
    }
    step.channel->line->used = used;
}

void meanwhile(struct step *step)
{
    while (step->depth + 1 < MOST_OPEN && !test_random(&step->thread->common, 3))
        make_step(step->thread, step->depth + 1);
}

void *run_thread(void *arg)
{
    struct thread *thread = arg;

    for (int i = 0; i < LINES; i++)
        derive(thread, i);
    while (thread->quota > 0) {
        if (!test_random(&thread->common, 300))
            derive(thread, test_random(&thread->common, LINES));
        if (!test_random(&thread->common, 40))
            thread->is_calm = !thread->is_calm;
        make_step(thread, 0);
    }
    for (int i = 0; i < CHANNELS; i++)
        if (!thread->channels[i].shared)
            OK(MPI_Comm_free(&thread->channels[i].comm));
    settle_all(thread);
    return NULL;
}
