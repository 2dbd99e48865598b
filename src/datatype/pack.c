/* Packing on the host. It searches only for its two ends, and copies the whole subtrees between
 * them in tight loops. Of two nested loops the longer runs innermost, so many small elements are
 * copied field by field, a tile at a time. */
#include "config.h"

#include "datatype/layout.h"

#include <string.h>

#include "datatype/tree.h"
#include "util/list.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))

enum {
    TILE_BYTES = 2048 /* packed. With their gaps, they stay in the first cache between two fields */
};

struct convertor {
    const int64_t *words;
    bool gathers;
};

/* Occurrences of a subtree, evenly spaced both in the buffer and in the packed bytes. */
struct rows {
    struct ms_subtree first;
    char *flat;
    size_t count;
    uintptr_t stride;
    size_t flat_stride;
};

/* For width to 2 * width bytes. */
static ALWAYS_INLINE void copy_ends(char *to, const char *from, size_t bytes, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + bytes - width, from + bytes - width, width);
}

/* A call of memcpy() would cost more than a short run does. */
static ALWAYS_INLINE void copy_run(bool gathers, uintptr_t place, char *flat, size_t bytes)
{
    char *to = gathers ? flat : (char *)place;
    const char *from = gathers ? (char *)place : flat;

    if (__builtin_constant_p(bytes) || bytes > 32)
        memcpy(to, from, bytes);
    else if (bytes > 16)
        copy_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        copy_ends(to, from, bytes, 4);
    else if (bytes >= 2)
        copy_ends(to, from, bytes, 2);
    else
        *to = *from;
}

/* The runs lie at a stride, or if entries are given, where those say. */
static ALWAYS_INLINE void copy_runs_of_size(bool gathers, struct rows runs, const int64_t *entries,
                                            size_t size)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < runs.count; i++) {
        uintptr_t disp =
            entries ? (uintptr_t)entries[i * MS_ENTRY_WORDS + MS_ENTRY_DISP] : i * runs.stride;
        copy_run(gathers, runs.first.place + disp, runs.flat + i * runs.flat_stride, size);
    }
}

/* Gives the sizes of the basic types loops of their own. */
static ALWAYS_INLINE void copy_runs(bool gathers, struct rows runs, const int64_t *entries)
{
    switch (runs.first.size) {
    case 1:
        copy_runs_of_size(gathers, runs, entries, 1);
        break;
    case 4:
        copy_runs_of_size(gathers, runs, entries, 4);
        break;
    case 8:
        copy_runs_of_size(gathers, runs, entries, 8);
        break;
    case 16:
        copy_runs_of_size(gathers, runs, entries, 16);
        break;
    default:
        copy_runs_of_size(gathers, runs, entries, runs.first.size);
    }
}

static void copy_strided_runs(const struct convertor *convertor, const struct rows *runs)
{
    if (convertor->gathers)
        copy_runs(true, *runs, NULL);
    else
        copy_runs(false, *runs, NULL);
}

__attribute__((nonnull)) static void
copy_listed_runs(const struct convertor *convertor, const struct rows *runs, const int64_t *entries)
{
    if (convertor->gathers)
        copy_runs(true, *runs, entries);
    else
        copy_runs(false, *runs, entries);
}

// NOLINTBEGIN(misc-no-recursion): as deep as the layout
static void copy_rows(const struct convertor *convertor, const struct rows *rows);
static void copy_children(const struct convertor *convertor, const struct ms_subtree *tree,
                          size_t first, size_t end, char *flat);

/* It works on copies of the convertor and the list, which its stores cannot alias. */
static void copy_entries(const struct convertor *convertor, struct ms_subtree list, size_t first,
                         size_t end, char *flat)
{
    const struct convertor own = *convertor;

    for (size_t i = first; i < end; i++) {
        struct ms_subtree child = ms_tree_child(own.words, &list, i);

        if (child.node)
            copy_children(convertor, &child, 0, ms_tree_child_count(&child), flat);
        else
            copy_run(own.gathers, child.place, flat, child.size);
        flat += child.size;
    }
}

/* The children from first up to end, in their order. The first goes to or from flat. */
static void copy_children(const struct convertor *convertor, const struct ms_subtree *tree,
                          size_t first, size_t end, char *flat)
{
    if (tree->node[MS_LIST_KIND] == MS_NODE_LIST) {
        copy_entries(convertor, *tree, first, end, flat);
        return;
    }

    struct rows rows = {ms_tree_child(convertor->words, tree, first), flat, .count = end - first};
    rows.flat_stride = rows.first.size;
    if (ms_tree_is_list(tree)) {
        rows.first.place = tree->place;
        copy_listed_runs(convertor, &rows, ms_tree_entry(tree, first));
    } else {
        rows.stride = (uintptr_t)tree->node[MS_LOOP_STRIDE];
        copy_rows(convertor, &rows);
    }
}

/* The first child of every row, then the second, and so on. */
static void copy_columns(const struct convertor *convertor, const struct rows *tile, size_t columns)
{
    struct rows column = *tile;

    for (size_t i = 0; i < columns; i++) {
        column.first = ms_tree_child(convertor->words, &tile->first, i);
        column.flat = tile->flat + column.first.start;
        copy_rows(convertor, &column);
    }
}

static void copy_rows(const struct convertor *convertor, const struct rows *rows)
{
    if (!rows->first.node) {
        copy_strided_runs(convertor, rows);
        return;
    }

    const size_t columns = ms_tree_child_count(&rows->first);
    const size_t most = TILE_BYTES / rows->first.size;
    struct rows tile = *rows;
    for (size_t left = rows->count; left; left -= tile.count) {
        tile.count = MS_MIN(left, most);
        if (tile.count > columns) {
            copy_columns(convertor, &tile, columns);
        } else {
            tile.count = 1;
            copy_children(convertor, &tile.first, 0, columns, tile.flat);
        }
        tile.first.place += tile.count * tile.stride;
        tile.flat += tile.count * tile.flat_stride;
    }
}

/* Packed bytes [skip, skip + bytes) of a subtree. There is at least one. */
static void copy_part(const struct convertor *convertor, struct ms_subtree tree, size_t skip,
                      size_t bytes, char *flat)
{
    if (!tree.node) {
        copy_run(convertor->gathers, tree.place + skip, flat, bytes);
        return;
    }
    if (bytes == tree.size) {
        copy_children(convertor, &tree, 0, ms_tree_child_count(&tree), flat);
        return;
    }

    const size_t first = ms_tree_search(&tree, skip);
    const struct ms_subtree head = ms_tree_child(convertor->words, &tree, first);
    const size_t in_head = MS_MIN(bytes, head.start + head.size - skip);
    copy_part(convertor, head, skip - head.start, in_head, flat);
    if (in_head == bytes)
        return;

    const size_t last = ms_tree_search(&tree, skip + bytes - 1);
    const struct ms_subtree tail = ms_tree_child(convertor->words, &tree, last);
    copy_children(convertor, &tree, first + 1, last, flat + in_head);
    copy_part(convertor, tail, 0, skip + bytes - tail.start, flat + (tail.start - skip));
}
// NOLINTEND(misc-no-recursion)

void ms_layout_gather(const int64_t *words, const char *base, size_t skip, size_t bytes, char *flat)
{
    if (bytes)
        copy_part(&(struct convertor){words, true}, ms_tree_root(words, (uintptr_t)base), skip,
                  bytes, flat);
}

void ms_layout_scatter(const int64_t *words, char *base, size_t skip, size_t bytes,
                       const char *flat)
{
    if (bytes)
        copy_part(&(struct convertor){words, false}, ms_tree_root(words, (uintptr_t)base), skip,
                  bytes, (char *)flat);
}
