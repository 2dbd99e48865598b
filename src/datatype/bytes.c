/* Makes a datatype of MPI_BYTE with the shape of a layout. */
#include "config.h"

#include "datatype/layout.h"

#include <limits.h>

#include "datatype/locate.h"
#include "util/error.h"
#include "util/memory.h"

/* So many elements of a type, one after another. The holder frees the type, unless it is MPI_BYTE.
 */
struct block {
    int length;
    MPI_Datatype type;
};

static int make_node(const int64_t *words, int64_t node, int64_t size, struct block *block);

static void free_type(MPI_Datatype type)
{
    if (type != MPI_BYTE)
        PMPI_Type_free(&type);
}

/* The MPI's counts are ints, so a longer loop is two nested ones and a rest. */
// NOLINTNEXTLINE(misc-no-recursion): the inner calls have shorter loops
static int make_loop(int64_t count, int64_t stride, struct block body, MPI_Datatype *type)
{
    MPI_Datatype parts[] = {MPI_BYTE, MPI_BYTE};
    MPI_Datatype inner = MPI_BYTE;

    if (count <= INT_MAX)
        return PMPI_Type_create_hvector((int)count, body.length, stride, body.type, type);

    int64_t rest = count % INT_MAX;
    int code = make_loop(INT_MAX, stride, body, &inner);
    if (!code)
        code = make_loop(count / INT_MAX, stride * INT_MAX, (struct block){1, inner}, &parts[0]);
    if (!code)
        code = make_loop(rest, stride, body, &parts[1]);
    if (!code)
        code = PMPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, (count - rest) * stride},
                                       parts, type);
    free_type(inner);
    free_type(parts[0]);
    free_type(parts[1]);
    return code;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the layout
static int make_list(const int64_t *words, const int64_t *list, int64_t size, MPI_Datatype *type)
{
    size_t count = (size_t)list[MS_LIST_COUNT];
    MPI_Aint *disps = ms_calloc(count, sizeof(MPI_Aint) + sizeof(MPI_Datatype) + sizeof(int));

    if (!disps)
        return MPI_ERR_NO_MEM;

    MPI_Datatype *types = (MPI_Datatype *)(disps + count);
    int *lengths = (int *)(types + count);
    int code = MPI_SUCCESS;
    size_t made = 0;
    for (; made < count && !code; made++) {
        const int64_t *entry = list + MS_LIST_WORDS + made * MS_ENTRY_WORDS;
        int64_t end = made + 1 < count ? entry[MS_ENTRY_WORDS + MS_ENTRY_START] : size;
        struct block block;

        code = make_node(words, entry[MS_ENTRY_CHILD], end - entry[MS_ENTRY_START], &block);
        disps[made] = entry[MS_ENTRY_DISP];
        types[made] = block.type;
        lengths[made] = block.length;
    }
    code = code ? code : PMPI_Type_create_struct((int)count, lengths, disps, types, type);
    while (made)
        free_type(types[--made]);
    free(disps);
    return code;
}

/* After a failure the block has nothing to free. */
// NOLINTNEXTLINE(misc-no-recursion)
static int make_node(const int64_t *words, int64_t node, int64_t size, struct block *block)
{
    const int64_t *at = words + node;
    struct block body;

    *block = (struct block){1, MPI_BYTE};
    if (!node && size <= INT_MAX) {
        block->length = (int)size;
        return MPI_SUCCESS;
    }
    if (!node)
        return make_loop(size, 1, *block, &block->type);
    if (at[MS_LIST_KIND])
        return make_list(words, at, size, &block->type);

    int code = make_node(words, at[MS_LOOP_CHILD], at[MS_LOOP_SIZE], &body);
    code = code ? code : make_loop(size / at[MS_LOOP_SIZE], at[MS_LOOP_STRIDE], body, &block->type);
    free_type(body.type);
    return code;
}

int ms_layout_make_byte_type(const struct ms_layout *layout, MPI_Datatype *type)
{
    MPI_Datatype placed = MPI_BYTE;
    struct block element;

    int code = make_node(layout->words, layout->size ? layout->words[MS_LOOP_CHILD] : 0,
                         (int64_t)layout->size, &element);
    if (!code)
        code = PMPI_Type_create_hindexed_block(1, element.length, &layout->origin, element.type,
                                               &placed);
    code = code ? code : PMPI_Type_create_resized(placed, layout->origin, layout->extent, type);
    if (!code && (code = PMPI_Type_commit(type)))
        PMPI_Type_free(type);
    free_type(placed);
    free_type(element.type);
    return ms_error_from_mpi(code, "making a datatype for a receive");
}
