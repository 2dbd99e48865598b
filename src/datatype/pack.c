/* Packing on the host. It searches only for its first byte, and then follows the nodes in order. */
#include "config.h"

#include "datatype/layout.h"

#include <string.h>

#include "datatype/locate.h"
#include "util/list.h"

static inline void copy_run(char *place, char *flat, size_t bytes, bool gather)
{
    char *to = gather ? flat : place;
    const char *from = gather ? place : flat;

    if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, bytes);
}

/* What is left to copy. */
struct cursor {
    const int64_t *words;
    char *flat;
    size_t left;
};

static void cursor_gathering(struct cursor *cursor, int64_t node, uintptr_t base, size_t size,
                             size_t skip);
static void cursor_scattering(struct cursor *cursor, int64_t node, uintptr_t base, size_t size,
                              size_t skip);

/* Of size packed bytes that node lays out from base, all but the first skip. */
static inline void cursor_child(struct cursor *cursor, int64_t node, uintptr_t base, size_t size,
                                size_t skip, bool gather)
{
    if (node) {
        (gather ? cursor_gathering : cursor_scattering)(cursor, node, base, size, skip);
        return;
    }

    size_t bytes = MS_MIN(size - skip, cursor->left);
    copy_run((char *)(base + skip), cursor->flat, bytes, gather);
    cursor->flat += bytes;
    cursor->left -= bytes;
}

static const int64_t *entry_at(const int64_t *list, size_t offset)
{
    const int64_t *entry = list + MS_LIST_WORDS;

    for (int64_t n = list[MS_LIST_COUNT]; n > 1 && offset; n -= n / 2)
        if ((size_t)entry[n / 2 * MS_ENTRY_WORDS + MS_ENTRY_START] <= offset)
            entry += n / 2 * MS_ENTRY_WORDS;
    return entry;
}

/* Both work on a copy of the walk, which the bytes that they write cannot alias. */
static inline void cursor_loop(struct cursor *outer, const int64_t *loop, uintptr_t base,
                               size_t size, size_t skip, bool gather)
{
    const size_t each = (size_t)loop[MS_LOOP_SIZE];
    const uintptr_t stride = (uintptr_t)loop[MS_LOOP_STRIDE];
    const int64_t child = loop[MS_LOOP_CHILD];
    size_t index = skip ? skip / each : 0;
    size_t start = index * each;
    struct cursor cursor = *outer;

    for (skip -= start, base += index * stride; cursor.left && start < size;
         start += each, base += stride, skip = 0)
        cursor_child(&cursor, child, base, each, skip, gather);
    *outer = cursor;
}

static inline void cursor_list(struct cursor *outer, const int64_t *list, uintptr_t base,
                               size_t size, size_t skip, bool gather)
{
    const int64_t *entry = entry_at(list, skip);
    const int64_t *last = list + MS_LIST_WORDS + (list[MS_LIST_COUNT] - 1) * MS_ENTRY_WORDS;
    struct cursor cursor = *outer;

    for (skip -= (size_t)entry[MS_ENTRY_START]; cursor.left && entry <= last;
         entry += MS_ENTRY_WORDS, skip = 0) {
        size_t end = entry < last ? (size_t)entry[MS_ENTRY_WORDS + MS_ENTRY_START] : size;
        cursor_child(&cursor, entry[MS_ENTRY_CHILD], base + (uintptr_t)entry[MS_ENTRY_DISP],
                     end - (size_t)entry[MS_ENTRY_START], skip, gather);
    }
    *outer = cursor;
}

static void cursor_gathering(struct cursor *cursor, int64_t node, uintptr_t base, size_t size,
                             size_t skip)
{
    const int64_t *words = cursor->words + node;

    if (words[MS_LIST_KIND])
        cursor_list(cursor, words, base, size, skip, true);
    else
        cursor_loop(cursor, words, base, size, skip, true);
}

static void cursor_scattering(struct cursor *cursor, int64_t node, uintptr_t base, size_t size,
                              size_t skip)
{
    const int64_t *words = cursor->words + node;

    if (words[MS_LIST_KIND])
        cursor_list(cursor, words, base, size, skip, false);
    else
        cursor_loop(cursor, words, base, size, skip, false);
}

void ms_layout_gather(const int64_t *words, const char *base, size_t skip, size_t bytes, char *flat)
{
    cursor_gathering(&(struct cursor){words, flat, bytes}, 0, (uintptr_t)base, SIZE_MAX, skip);
}

void ms_layout_scatter(const int64_t *words, char *base, size_t skip, size_t bytes,
                       const char *flat)
{
    cursor_scattering(&(struct cursor){words, (char *)flat, bytes}, 0, (uintptr_t)base, SIZE_MAX,
                      skip);
}
