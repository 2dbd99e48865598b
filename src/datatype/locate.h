/* The flattened form of a datatype, and the search that kernels make in it.
 *
 * A layout is an array of 64-bit words: a header, then nodes that name each other by index. Index 0
 * stands for a run of contiguous bytes, whose length the parent knows. */
#ifndef MS_DATATYPE_LOCATE_H
#define MS_DATATYPE_LOCATE_H

#include <mpistream_device/types.h>

enum {
    MS_LAYOUT_WORDS = 32 /* that a warp loads from the start of any layout, however short */
};

/* The first word of a node. */
enum {
    MS_NODE_LOOP,
    MS_NODE_LIST,
    MS_NODE_RUNS /* a list whose children are runs of one length */
};

/* A loop repeats its child at a stride. The header is the loop over a buffer's elements. */
enum {
    MS_LOOP_KIND,
    MS_LOOP_SIZE,
    MS_LOOP_STRIDE,
    MS_LOOP_CHILD,
    MS_LOOP_RECIPROCAL, /* of the size: see ms_divide() */
    MS_LOOP_WORDS
};

/* A list has MS_LIST_COUNT entries, in packed order. */
enum {
    MS_LIST_KIND,
    MS_LIST_COUNT,
    MS_LIST_WORDS
};
enum {
    MS_ENTRY_START,
    MS_ENTRY_DISP,
    MS_ENTRY_CHILD,
    MS_ENTRY_WORDS
};

struct ms_location {
    int64_t disp;   /* of the byte asked for */
    uint64_t run;   /* contiguous bytes from there */
    uint64_t more;  /* whole runs that follow in the same loop... */
    uint64_t size;  /* ...each this long... */
    int64_t stride; /* ...and this far apart */
};

MS_SHARED_CODE uint64_t ms_reciprocal(uint64_t divisor)
{
    return divisor ? UINT64_MAX / divisor : 0;
}

/* Divides a number below UINT32_MAX by two multiplications, since a GPU has no division. The
 * reciprocal was rounded down, and the 1 makes up for that. */
MS_SHARED_CODE uint32_t ms_divide(uint32_t dividend, uint64_t reciprocal)
{
    const uint64_t next = dividend + 1U;

    return (uint32_t)((next * (reciprocal >> 32) + (next * (uint32_t)reciprocal >> 32)) >> 32);
}

/* Finds the byte at a packed offset. */
MS_SHARED_CODE struct ms_location ms_locate(const int64_t *words, uint64_t offset)
{
    struct ms_location location = {0, 0, 0, UINT64_MAX, 0};
    const int64_t *node = words;

    do {
        if (node[MS_LIST_KIND]) {
            const int64_t *entry = node + MS_LIST_WORDS;
            const int64_t *end = entry + node[MS_LIST_COUNT] * MS_ENTRY_WORDS;
            for (int64_t n = node[MS_LIST_COUNT]; n > 1; n -= n / 2)
                if ((uint64_t)entry[n / 2 * MS_ENTRY_WORDS + MS_ENTRY_START] <= offset)
                    entry += n / 2 * MS_ENTRY_WORDS;
            if (entry + MS_ENTRY_WORDS < end)
                location.size = (uint64_t)entry[MS_ENTRY_WORDS + MS_ENTRY_START];
            location.size -= (uint64_t)entry[MS_ENTRY_START];
            location.more = 0;
            offset -= (uint64_t)entry[MS_ENTRY_START];
            location.disp += entry[MS_ENTRY_DISP];
            node = words + entry[MS_ENTRY_CHILD];
        } else {
            uint64_t size = (uint64_t)node[MS_LOOP_SIZE];
            uint64_t index = offset < UINT32_MAX
                                 ? ms_divide((uint32_t)offset, (uint64_t)node[MS_LOOP_RECIPROCAL])
                                 : offset / size;
            location.more = location.size / size - index - 1;
            location.size = size;
            location.stride = node[MS_LOOP_STRIDE];
            offset -= index * size;
            location.disp += (int64_t)index * location.stride;
            node = words + node[MS_LOOP_CHILD];
        }
    } while (node != words);

    location.disp += (int64_t)offset;
    location.run = location.size - offset;
    return location;
}

#endif
