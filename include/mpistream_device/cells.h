/* Data that is its own flag, as in NCCL's LL protocol. A cell is 8 bytes: 4 of data, under a tag.
 * Any link carries a cell whole, so the writer needs no fence, and the reader polls the data. */
#ifndef MPISTREAM_DEVICE_CELLS_H
#define MPISTREAM_DEVICE_CELLS_H

#include "primitives.h"

/* The cells of a vector, as they have been read. */
struct ms_cells {
    uint64_t cells[MS_VECTOR_CELLS];
};

MS_SHARED_CODE uint64_t ms_cell(uint32_t tag, uint32_t data)
{
    return (uint64_t)tag << 32 | data;
}

MS_SHARED_CODE uint32_t ms_cell_tag(uint64_t cell)
{
    return (uint32_t)(cell >> 32);
}

/* Where the first two cells of a vector lie. The other two are a warp's further, so that each
 * access of a warp is contiguous. */
MS_SHARED_CODE uint32_t ms_first_cell(uint32_t index)
{
    return index / MS_WARP_VECTORS * MS_WARP_VECTORS * MS_VECTOR_CELLS +
           index % MS_WARP_VECTORS * 2;
}

/* The tag has to differ from that of whatever the cells hold. */
MS_SHARED_CODE void ms_put_vector(uint64_t *cells, uint32_t index, uint32_t tag,
                                  struct ms_vector vector)
{
    uint64_t *at = cells + ms_first_cell(index);

    ms_poke_two(at, ms_cell(tag, vector.words[0]), ms_cell(tag, vector.words[1]));
    ms_poke_two(at + 2L * MS_WARP_VECTORS, ms_cell(tag, vector.words[2]),
                ms_cell(tag, vector.words[3]));
}

/* Does not wait for the loads, so that those of several vectors overlap. */
MS_SHARED_CODE struct ms_cells ms_read_cells(const uint64_t *cells, uint32_t index)
{
    const uint64_t *at = cells + ms_first_cell(index);
    struct ms_cells read;

    ms_peek_two(at, &read.cells[0], &read.cells[1]);
    ms_peek_two(at + 2L * MS_WARP_VECTORS, &read.cells[2], &read.cells[3]);
    return read;
}

/* What ms_read_cells() would give for a vector that has arrived. */
MS_SHARED_CODE struct ms_cells ms_cells_of(uint32_t tag, struct ms_vector vector)
{
    struct ms_cells read = {{ms_cell(tag, vector.words[0]), ms_cell(tag, vector.words[1]),
                             ms_cell(tag, vector.words[2]), ms_cell(tag, vector.words[3])}};

    return read;
}

MS_SHARED_CODE bool ms_has_arrived(struct ms_cells read, uint32_t tag)
{
    return !((ms_cell_tag(read.cells[0]) ^ tag) | (ms_cell_tag(read.cells[1]) ^ tag) |
             (ms_cell_tag(read.cells[2]) ^ tag) | (ms_cell_tag(read.cells[3]) ^ tag));
}

MS_SHARED_CODE struct ms_vector ms_vector_of(struct ms_cells read)
{
    struct ms_vector vector = {{(uint32_t)read.cells[0], (uint32_t)read.cells[1],
                                (uint32_t)read.cells[2], (uint32_t)read.cells[3]}};

    return vector;
}

#endif
