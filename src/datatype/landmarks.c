/* Finds the leaps in a datatype, so that a call has few addresses to ask CUDA about. */
#include "config.h"

#include "datatype/layout.h"

#include "datatype/tree.h"
#include "util/list.h"
#include "util/memory.h"

enum {
    REMEMBERED = 256
};

/* The runs of a loop count as one range. */
struct range {
    MPI_Aint first, last;
};

/* No leap fits between ranges that begin in one aligned block of MS_LEAP bytes. Those are merged as
 * they come, which leaves few to sort. */
struct ranges {
    struct range *all;
    size_t count, room;
    size_t by_block[REMEMBERED]; /* the index of the latest */
};

static int compare(const void *a, const void *b)
{
    MPI_Aint left = ((const struct range *)a)->first;
    MPI_Aint right = ((const struct range *)b)->first;

    return (left > right) - (left < right);
}

static uintptr_t block_of(struct range range)
{
    return (uintptr_t)range.first / MS_LEAP;
}

static int add_range(struct ranges *ranges, struct range range)
{
    size_t *index = &ranges->by_block[block_of(range) % REMEMBERED];

    if (*index < ranges->count && block_of(ranges->all[*index]) == block_of(range)) {
        struct range *known = &ranges->all[*index];
        *known = (struct range){MS_MIN(known->first, range.first), MS_MAX(known->last, range.last)};
        return MPI_SUCCESS;
    }

    int err = ms_make_room(&ranges->all, &ranges->room, ranges->count, sizeof range);
    if (!err)
        ranges->all[ *index = ranges->count++] = range;
    return err;
}

/* From one run to another of its size. */
static struct range range_of(struct ms_subtree one, struct ms_subtree other)
{
    MPI_Aint a = (MPI_Aint)one.place;
    MPI_Aint b = (MPI_Aint)other.place;

    return (struct range){MS_MIN(a, b), MS_MAX(a, b) + (MPI_Aint)one.size - 1};
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the layout
static int add_subtree(struct ranges *ranges, const int64_t *words, struct ms_subtree tree)
{
    if (!tree.node)
        return add_range(ranges, range_of(tree, tree));

    size_t count = ms_tree_child_count(&tree);
    if (!ms_tree_is_list(&tree) && !tree.node[MS_LOOP_CHILD])
        return add_range(ranges, range_of(ms_tree_child(words, &tree, 0),
                                          ms_tree_child(words, &tree, count - 1)));

    int err = MPI_SUCCESS;
    for (size_t i = 0; i < count && !err; i++)
        err = add_subtree(ranges, words, ms_tree_child(words, &tree, i));
    return err;
}

int ms_layout_find_landmarks(struct ms_layout *layout)
{
    struct ms_subtree root = ms_tree_root(layout->words, (uintptr_t)layout->origin);
    struct ranges ranges = {0};
    int err = add_subtree(&ranges, layout->words, ms_tree_child(layout->words, &root, 0));
    struct range *all = ranges.all;
    size_t count = ranges.count;
    size_t room = 0;

    if (count)
        qsort(all, count, sizeof *all, compare);
    for (size_t i = 1; i < count && !err; i++) {
        if (all[i].first - all[i - 1].last >= MS_LEAP &&
            !(err = ms_make_room(&layout->landmarks, &room, layout->landmark_count + 1,
                                 sizeof(MPI_Aint)))) {
            layout->landmarks[layout->landmark_count++] = all[i - 1].last;
            layout->landmarks[layout->landmark_count++] = all[i].first;
        }
        all[i].last = MS_MAX(all[i].last, all[i - 1].last);
    }
    free(all);
    return err;
}
