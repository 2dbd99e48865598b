/* A rank writes its count and then reads the version; one that moves a bound writes the version and
 * then reads the counts. All of those are sequentially consistent, so one sees the other. */
#include "config.h"

#include "bypass/signpost.h"

#include "util/log.h"

struct bounds {
    unsigned version;
    uint64_t first, end;
};

static struct ms_desk *keeper(void)
{
    return ms_neighbours.all[0].desk;
}

static _Atomic uint64_t *count_of(const struct ms_circle *circle, int neighbour)
{
    return &ms_neighbours.all[neighbour].desk->entered[circle->signpost - keeper()->signposts];
}

/* Once one rank has found no room, none is given out again, or a later rank would find some. */
static struct ms_signpost *find_or_add(struct ms_desk *desk, const struct ms_circle *circle)
{
    struct ms_signpost *end = desk->signposts + desk->signpost_count;
    struct ms_signpost *unused = end;

    for (struct ms_signpost *post = desk->signposts; post < end; post++) {
        if (post->users && post->context == circle->context)
            return post;
        if (!post->users && unused == end)
            unused = post;
    }
    desk->has_run_out = desk->has_run_out || unused == desk->signposts + MS_SIGNPOSTS;
    if (desk->has_run_out)
        return NULL;
    desk->signpost_count += unused == end;
    *unused = (struct ms_signpost){.context = circle->context, .users = circle->roster.count};
    return unused;
}

static bool take_signpost(struct ms_circle *circle)
{
    ms_lock(&keeper()->lock);
    circle->signpost = find_or_add(keeper(), circle);
    ms_unlock(&keeper()->lock);
    if (!circle->signpost) {
        circle->lacks_signpost = true;
        ms_info("collectives go through the MPI: the node has had %d communicators at once",
                MS_SIGNPOSTS);
    }
    return circle->signpost;
}

void ms_signpost_leave(struct ms_circle *circle)
{
    if (!circle->signpost)
        return;
    ms_lock(&keeper()->lock);
    if (!--circle->signpost->users)
        for (int i = 0; i < circle->roster.count; i++)
            *count_of(circle, circle->roster.members[i]) = 0;
    ms_unlock(&keeper()->lock);
}

static struct bounds read_bounds(const struct ms_signpost *post)
{
    for (struct ms_backoff backoff = {0};; ms_backoff_yield(&backoff)) {
        struct bounds bounds;
        bounds.version = post->version;
        bounds.first = post->first;
        bounds.end = post->end;
        if (bounds.version % 2 == 0 && bounds.version == post->version)
            return bounds;
    }
}

static bool is_twins(struct bounds bounds, uint64_t number)
{
    return number < bounds.first || (bounds.end && number >= bounds.end);
}

/* Nobody may have read the way of this collective. And new bounds drop the old ones, so then nobody
 * may still be within those. */
static bool may_turn(const struct ms_circle *circle, struct bounds bounds, uint64_t number)
{
    for (int i = 0; i < circle->roster.count; i++) {
        uint64_t entered = *count_of(circle, circle->roster.members[i]);
        if (entered >= number || entered < bounds.end)
            return false;
    }
    return true;
}

static void turn(const struct ms_circle *circle, uint64_t number, bool wants_twin)
{
    struct ms_signpost *post = circle->signpost;
    struct bounds bounds;

    do {
        bounds = read_bounds(post);
        if (is_twins(bounds, number) == wants_twin || !may_turn(circle, bounds, number))
            return;
    } while (!atomic_compare_exchange_strong(&post->version, &bounds.version, bounds.version + 1));

    if (may_turn(circle, bounds, number)) {
        if (!wants_twin)
            post->first = number;
        post->end = wants_twin ? number : 0;
    }
    post->version++;
}

bool ms_signpost_enter(struct ms_circle *circle, bool has_device_data, bool reduces)
{
    if (circle->lacks_signpost || (!circle->signpost && !take_signpost(circle)))
        return false;

    struct ms_signpost *post = circle->signpost;
    uint64_t number = ++circle->entered;

    /* The two ways round differently, so a race between host and device ranks is run only once. */
    turn(circle, number, has_device_data || (reduces && post->has_mixed_reduction));
    *count_of(circle, ms_neighbours.self) = number;
    bool takes_twin = is_twins(read_bounds(post), number);
    if (reduces && has_device_data && !takes_twin)
        post->has_mixed_reduction = true;
    return takes_twin;
}
