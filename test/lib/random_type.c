/* Seeded random datatypes, from every constructor. Each level keeps its data within its bounds, so
 * the next avoids overlap by giving every child an extent of its own. */
#include "random_type.h"

enum {
    MAX_BLOCKS = 5,
    MAX_EXTENT = 64 * KIB
};

struct recipe {
    uint64_t *state;
    MPI_Datatype leaf;
    int depth;
};

/* Blocks in shuffled places, some of them empty, some before the origin. */
struct blocks {
    int count;
    int lengths[MAX_BLOCKS], places[MAX_BLOCKS];
    MPI_Aint offsets[MAX_BLOCKS];
};

static MPI_Datatype build(struct recipe recipe);

static int between(struct recipe recipe, int low, int high)
{
    return low + test_random(recipe.state, high - low + 1);
}

static int sign(struct recipe recipe)
{
    return between(recipe, 0, 2) ? 1 : -1;
}

static MPI_Aint extent_of(MPI_Datatype type)
{
    MPI_Aint lower, extent;

    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

static struct blocks scatter_blocks(struct recipe recipe, MPI_Datatype child, bool equal)
{
    struct blocks blocks = {.count = between(recipe, 1, MAX_BLOCKS)};
    int length = between(recipe, 1, 3), place = between(recipe, -6, 2);
    int first = between(recipe, 0, blocks.count - 1), direction = sign(recipe);
    MPI_Aint slack = 0;

    for (int n = 0; n < blocks.count; n++) {
        int i = (first + direction * n + blocks.count) % blocks.count;

        blocks.lengths[i] = equal || n == 0 ? length : between(recipe, 0, 3);
        blocks.places[i] = place;
        slack += between(recipe, 0, 5);
        blocks.offsets[i] = place * extent_of(child) + slack;
        place += blocks.lengths[i] + between(recipe, 0, 2);
    }
    return blocks;
}

static void contiguous(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    MPI_Type_contiguous(between(recipe, 1, 4), child, type);
}

static void duplicate(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    (void)recipe;
    MPI_Type_dup(child, type);
}

static void vector(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    int count = between(recipe, 1, 9), length = between(recipe, 1, 3);
    int stride = length + between(recipe, 0, 3);

    MPI_Type_vector(count, length, sign(recipe) * stride, child, type);
}

static void hvector(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    int count = between(recipe, 1, 9), length = between(recipe, 1, 3);
    MPI_Aint stride = length * extent_of(child) + between(recipe, 0, 17);

    MPI_Type_create_hvector(count, length, sign(recipe) * stride, child, type);
}

static void indexed(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    struct blocks blocks = scatter_blocks(recipe, child, false);

    MPI_Type_indexed(blocks.count, blocks.lengths, blocks.places, child, type);
}

static void hindexed(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    struct blocks blocks = scatter_blocks(recipe, child, false);

    MPI_Type_create_hindexed(blocks.count, blocks.lengths, blocks.offsets, child, type);
}

static void indexed_block(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    struct blocks blocks = scatter_blocks(recipe, child, true);

    MPI_Type_create_indexed_block(blocks.count, blocks.lengths[0], blocks.places, child, type);
}

static void hindexed_block(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    struct blocks blocks = scatter_blocks(recipe, child, true);

    MPI_Type_create_hindexed_block(blocks.count, blocks.lengths[0], blocks.offsets, child, type);
}

/* Rows of evenly spaced blocks, as a program lists them for a face of an array. */
static void lattice(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    int rows = between(recipe, 1, MAX_BLOCKS), columns = between(recipe, 2, MAX_BLOCKS);
    int length = between(recipe, 1, 2), step = length + between(recipe, 0, 2);
    int places[MAX_BLOCKS * MAX_BLOCKS], direction = sign(recipe), slack = between(recipe, 0, 2);

    for (int i = 0; i < rows * columns; i++)
        places[i] = direction * (i * step + i / columns * slack);
    MPI_Type_create_indexed_block(rows * columns, length, places, child, type);
}

/* Predefined types are the only ones that must not be freed. */
static void release(MPI_Datatype type)
{
    int integers, addresses, types, combiner;

    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED)
        MPI_Type_free(&type);
}

static void structure(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    enum {
        FIELDS = 3
    };
    MPI_Datatype types[FIELDS] = {child};
    MPI_Aint offsets[FIELDS], place = between(recipe, -40, 8), lower, extent;
    int lengths[FIELDS];

    for (int i = 1; i < FIELDS; i++)
        types[i] = build(recipe);
    for (int n = 0, first = between(recipe, 0, FIELDS - 1); n < FIELDS; n++) {
        int i = (first + n) % FIELDS;

        MPI_Type_get_extent(types[i], &lower, &extent);
        lengths[i] = between(recipe, 1, 2);
        offsets[i] = place - lower;
        place += lengths[i] * extent + between(recipe, 0, 9);
    }
    MPI_Type_create_struct(FIELDS, lengths, offsets, types, type);
    for (int i = 1; i < FIELDS; i++)
        release(types[i]);
}

static void padded(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    MPI_Aint lower, extent, before = between(recipe, 0, 9), after = between(recipe, 0, 9);

    MPI_Type_get_extent(child, &lower, &extent);
    MPI_Type_create_resized(child, lower - before, before + extent + after, type);
}

/* The columns of a matrix: their extent is less than the span of their data. */
static void transposed(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    int rows = between(recipe, 2, 5), columns = between(recipe, 2, 5);
    MPI_Datatype column, narrow;

    MPI_Type_vector(rows, 1, columns, child, &column);
    MPI_Type_create_resized(column, 0, extent_of(child), &narrow);
    MPI_Type_contiguous(columns, narrow, type);
    MPI_Type_free(&narrow);
    MPI_Type_free(&column);
}

static int storage_order(struct recipe recipe)
{
    return between(recipe, 0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
}

static void subarray(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    int dims = between(recipe, 1, 3), sizes[3], parts[3], starts[3];

    for (int i = 0; i < dims; i++) {
        sizes[i] = between(recipe, 1, 6);
        parts[i] = between(recipe, 1, sizes[i]);
        starts[i] = between(recipe, 0, sizes[i] - parts[i]);
    }
    MPI_Type_create_subarray(dims, sizes, parts, starts, storage_order(recipe), child, type);
}

static void darray(struct recipe recipe, MPI_Datatype child, MPI_Datatype *type)
{
    static const int ways[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    int dims = between(recipe, 1, 3), sizes[3], how[3], blocks[3], grid[3], processes = 1;

    for (int i = 0; i < dims; i++) {
        sizes[i] = between(recipe, 2, 9);
        how[i] = ways[between(recipe, 0, 2)];
        blocks[i] =
            how[i] == MPI_DISTRIBUTE_CYCLIC ? between(recipe, 1, 3) : MPI_DISTRIBUTE_DFLT_DARG;
        grid[i] = how[i] == MPI_DISTRIBUTE_NONE ? 1 : between(recipe, 1, 3);
        processes *= grid[i];
    }

    int rank = between(recipe, 0, processes - 1);
    MPI_Type_create_darray(processes, rank, dims, sizes, how, blocks, grid, storage_order(recipe),
                           child, type);
}

static MPI_Datatype choose_leaf(struct recipe recipe)
{
    MPI_Datatype leaves[] = {MPI_CHAR,       MPI_SHORT,     MPI_INT,
                             MPI_DOUBLE,     MPI_SHORT_INT, MPI_C_DOUBLE_COMPLEX,
                             MPI_DOUBLE_INT, MPI_FLOAT};

    if (recipe.leaf != MPI_DATATYPE_NULL)
        return recipe.leaf;
    return leaves[between(recipe, 0, COUNT_OF(leaves) - 1)];
}

/* Widens the bounds to cover the data, where a constructor has left it outside. */
static void enclose(MPI_Datatype *type)
{
    MPI_Aint lower, extent, first, span;
    MPI_Datatype narrow = *type;

    MPI_Type_get_extent(narrow, &lower, &extent);
    MPI_Type_get_true_extent(narrow, &first, &span);
    if (first >= lower && first + span <= lower + extent)
        return;
    MPI_Type_create_resized(narrow, first, span, type);
    MPI_Type_free(&narrow);
}

static MPI_Datatype build(struct recipe recipe)
{
    static void (*const constructors[])(struct recipe, MPI_Datatype, MPI_Datatype *) = {
        contiguous,     duplicate, vector, hvector,    indexed,  hindexed, indexed_block,
        hindexed_block, structure, padded, transposed, subarray, darray,   lattice};

    if (recipe.depth-- == 0)
        return choose_leaf(recipe);
    for (;;) {
        MPI_Datatype child = build(recipe), type;
        int size;

        constructors[between(recipe, 0, COUNT_OF(constructors) - 1)](recipe, child, &type);
        release(child);
        MPI_Type_size(type, &size);
        if (size > 0)
            enclose(&type);
        if (size > 0 && extent_of(type) <= MAX_EXTENT)
            return type;
        MPI_Type_free(&type);
    }
}

MPI_Datatype test_random_type(uint64_t *state, MPI_Datatype leaf, int depth)
{
    MPI_Datatype type = build((struct recipe){state, leaf, 1 + test_random(state, depth)});

    MPI_Type_commit(&type);
    return type;
}
