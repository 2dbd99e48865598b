/* The words of a layout as a tree, for the host's walks over it. */
#ifndef MS_DATATYPE_TREE_H
#define MS_DATATYPE_TREE_H

#include <stdbool.h>
#include <stddef.h>

#include "datatype/locate.h"

/* One occurrence of a node. */
struct ms_subtree {
    const int64_t *node; /* NULL for a run */
    uintptr_t place;     /* to which its displacements are added */
    size_t start, size;  /* in packed bytes; it starts so far into its parent */
};

/* The loop over a buffer's elements, which has no end. */
static inline struct ms_subtree ms_tree_root(const int64_t *words, uintptr_t place)
{
    return (struct ms_subtree){words, place, 0, SIZE_MAX};
}

static inline bool ms_tree_is_list(const struct ms_subtree *tree)
{
    return tree->node[MS_LIST_KIND] != MS_NODE_LOOP;
}

static inline const int64_t *ms_tree_entry(const struct ms_subtree *list, size_t index)
{
    return list->node + MS_LIST_WORDS + index * MS_ENTRY_WORDS;
}

static inline size_t ms_tree_child_count(const struct ms_subtree *tree)
{
    return ms_tree_is_list(tree) ? (size_t)tree->node[MS_LIST_COUNT]
                                 : tree->size / (size_t)tree->node[MS_LOOP_SIZE];
}

static inline struct ms_subtree ms_tree_child(const int64_t *words, const struct ms_subtree *tree,
                                              size_t index)
{
    const int64_t *node = tree->node;

    if (!ms_tree_is_list(tree))
        return (struct ms_subtree){node[MS_LOOP_CHILD] ? words + node[MS_LOOP_CHILD] : NULL,
                                   tree->place + index * (uintptr_t)node[MS_LOOP_STRIDE],
                                   index * (size_t)node[MS_LOOP_SIZE], (size_t)node[MS_LOOP_SIZE]};

    const int64_t *entry = ms_tree_entry(tree, index);
    size_t start = (size_t)entry[MS_ENTRY_START];
    size_t end = index + 1 < (size_t)node[MS_LIST_COUNT]
                     ? (size_t)entry[MS_ENTRY_WORDS + MS_ENTRY_START]
                     : tree->size;
    return (struct ms_subtree){entry[MS_ENTRY_CHILD] ? words + entry[MS_ENTRY_CHILD] : NULL,
                               tree->place + (uintptr_t)entry[MS_ENTRY_DISP], start, end - start};
}

/* The index of the child that has the byte at a packed offset. */
static inline size_t ms_tree_search(const struct ms_subtree *tree, size_t offset)
{
    size_t index = 0;

    if (!ms_tree_is_list(tree))
        return offset / (size_t)tree->node[MS_LOOP_SIZE];
    for (size_t n = ms_tree_child_count(tree); n > 1; n -= n / 2)
        if ((size_t)ms_tree_entry(tree, index + n / 2)[MS_ENTRY_START] <= offset)
            index += n / 2;
    return index;
}

#endif
