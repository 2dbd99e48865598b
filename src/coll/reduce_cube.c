/* Allreduces among many ranks, in rounds of pairs. A result for one rank goes up a tree. */
#include "config.h"

#include "coll/algorithm.h"

/* The rounds take a power of two of members, so the first ones pair up, and the lower of each pair
 * sits them out. */
struct cube {
    struct ms_team team;
    int size, paired, self; /* self is -1 for one that sits out */
};

static struct cube make_cube(struct ms_team team)
{
    struct cube cube = {team, 1 << (31 - __builtin_clz((unsigned)team.size)), .self = -1};

    cube.paired = team.size - cube.size;
    if (team.self >= 2 * cube.paired)
        cube.self = team.self - cube.paired;
    else if (team.self % 2)
        cube.self = team.self / 2;
    return cube;
}

static int partner_in(const struct cube *cube, int bit)
{
    int other = cube->self ^ bit;

    return ms_team_rank(cube->team, other < cube->paired ? 2 * other + 1 : other + cube->paired);
}

/* What a corner of the cube reduces, after the rounds for the bits below this one. */
static struct ms_range range_of(const struct ms_schedule *schedule, size_t bytes, int corner,
                                int bit)
{
    size_t size = schedule->plan->reducer.layout->size;
    struct ms_range range = {0, bytes};

    for (int below = 1; below < bit; below *= 2) {
        size_t half = range.bytes / size / 2 * size;
        range = corner & below ? (struct ms_range){range.first + half, range.bytes - half}
                               : (struct ms_range){range.first, half};
    }
    return range;
}

static void swap_ranges(struct ms_schedule *schedule, int partner, struct ms_view from,
                        struct ms_range sent, struct ms_view to, struct ms_range received)
{
    ms_schedule_receive(schedule, partner, ms_view_from(to, received.first), received.bytes);
    ms_schedule_send(schedule, partner, ms_view_from(from, sent.first), sent.bytes);
    ms_schedule_fence(schedule);
}

/* The nearest partners come first, which keeps the order of the operands. */
static void reduce_in_cube(struct ms_schedule *schedule, const struct cube *cube,
                           struct ms_operands on, struct ms_view spare, bool halves)
{
    for (int bit = 1; bit < cube->size; bit *= 2) {
        struct ms_range own = range_of(schedule, on.bytes, cube->self, halves ? 2 * bit : 1);
        struct ms_range other =
            range_of(schedule, on.bytes, cube->self ^ bit, halves ? 2 * bit : 1);
        struct ms_view ours = ms_view_from(on.out, own.first);
        struct ms_view theirs = ms_view_from(spare, own.first);

        swap_ranges(schedule, partner_in(cube, bit), on.out, other, spare, own);
        if (cube->self & bit) {
            ms_schedule_combine(schedule, theirs, ours, own.bytes);
        } else {
            ms_schedule_combine(schedule, ours, theirs, own.bytes);
            ms_schedule_copy(schedule, ours, theirs, own.bytes);
        }
    }
    for (int bit = cube->size / 2; bit && halves; bit /= 2)
        swap_ranges(schedule, partner_in(cube, bit), on.out,
                    range_of(schedule, on.bytes, cube->self, 2 * bit), on.out,
                    range_of(schedule, on.bytes, cube->self ^ bit, 2 * bit));
}

static void reduce_in_rounds(struct ms_schedule *schedule, struct ms_operands on, bool halves)
{
    struct cube cube = make_cube(on.team);
    bool is_paired = on.team.self < 2 * cube.paired;
    int mate = ms_team_rank(on.team, on.team.self ^ 1);

    if (on.root != MS_EVERYONE) {
        ms_reduce_in_tree(schedule, on);
    } else if (cube.self < 0) {
        ms_schedule_send(schedule, mate, on.in, on.bytes);
        ms_schedule_fence(schedule);
        ms_schedule_receive(schedule, mate, on.out, on.bytes);
    } else {
        struct ms_view spare = ms_reduce_scratch(schedule, on.bytes, false);

        ms_schedule_copy(schedule, on.out, on.in, on.bytes);
        if (is_paired) {
            ms_schedule_receive(schedule, mate, spare, on.bytes);
            ms_schedule_fence(schedule);
            ms_schedule_combine(schedule, spare, on.out, on.bytes);
        }
        reduce_in_cube(schedule, &cube, on, spare, halves);
        if (is_paired)
            ms_schedule_send(schedule, mate, on.out, on.bytes);
    }
}

void ms_reduce_by_doubling(struct ms_schedule *schedule, struct ms_operands on)
{
    reduce_in_rounds(schedule, on, false);
}

/* Rabenseifner's: each round halves what a rank reduces, and as many more put the result together.
 */
void ms_reduce_by_halving(struct ms_schedule *schedule, struct ms_operands on)
{
    reduce_in_rounds(schedule, on, true);
}
