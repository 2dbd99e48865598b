/* Decodes each datatype constructor into loops and lists, merging what is contiguous or evenly
 * spaced. The words grow at most with the constructors' arguments, not with the number of blocks
 * that they describe. */
#include "config.h"

#include "datatype/half.h"
#include "datatype/layout.h"

#include "datatype/locate.h"
#include "util/error.h"
#include "util/list.h"
#include "util/memory.h"

enum {
    DEEPEST = 1000,
    LEAST_GAIN = 4 /* loops replace the entries of a list if that leaves so many times fewer */
};

/* Part of a type: size packed bytes, laid out by a node (0: a run) from disp. */
struct piece {
    int64_t node, disp, size;
    MPI_Datatype element; /* as in a layout */
};

/* After a failure the builder goes on with empty pieces, so callers check once, at the end. */
struct builder {
    int64_t *words;
    size_t count, room;
    int64_t last_loop; /* its node, or 0 */
    int64_t bits;      /* of every number written, to find the unit */
    bool may_leap;     /* blocks with displacements in bytes lie far apart */
    int depth;
    int err;
};

/* A constructor's arguments, read in order. A _c constructor keeps its counts and displacements
 * in the large array. */
struct contents {
    MPI_Datatype type;
    int combiner;
    MPI_Count int_count, address_count, large_count, type_count;
    void *storage;
    int *ints;
    MPI_Aint *addresses;
    MPI_Count *large;
    MPI_Datatype *types;
};

static struct piece decode(struct builder *builder, MPI_Datatype type);

static int64_t *emit(struct builder *builder, size_t words, int64_t *node)
{
    if (!builder->err)
        builder->err = ms_make_room(&builder->words, &builder->room, builder->count + words,
                                    sizeof *builder->words);
    if (builder->err)
        return NULL;
    *node = (int64_t)builder->count;
    builder->count += words;
    return builder->words + *node;
}

static void write_loop(struct builder *builder, int64_t *loop, int64_t stride, struct piece body)
{
    loop[MS_LOOP_KIND] = MS_NODE_LOOP;
    loop[MS_LOOP_SIZE] = body.size;
    loop[MS_LOOP_STRIDE] = stride;
    loop[MS_LOOP_CHILD] = body.node;
    loop[MS_LOOP_RECIPROCAL] = (int64_t)ms_reciprocal((uint64_t)body.size);
    builder->bits |= stride | body.size;
}

/* Whether the same piece, a stride further on, just continues its run or its loop. */
static bool continues(const struct builder *builder, struct piece piece, int64_t stride)
{
    if (!piece.node)
        return stride == piece.size;

    const int64_t *loop = builder->words + piece.node;
    return loop[MS_LOOP_KIND] == MS_NODE_LOOP &&
           stride == piece.size / loop[MS_LOOP_SIZE] * loop[MS_LOOP_STRIDE];
}

/* A loop does not hold its count, so equal ones in a row share a node. */
static int64_t loop_over(struct builder *builder, int64_t stride, struct piece body)
{
    int64_t loop[MS_LOOP_WORDS];

    write_loop(builder, loop, stride, body);
    if (!builder->last_loop ||
        memcmp(builder->words + builder->last_loop, loop, sizeof loop) != 0) {
        int64_t *words = emit(builder, MS_LOOP_WORDS, &builder->last_loop);
        if (!words)
            return 0;
        memcpy(words, loop, sizeof loop);
    }
    return builder->last_loop;
}

static struct piece repeat(struct builder *builder, int64_t count, int64_t stride,
                           struct piece body)
{
    struct piece whole = {body.node, body.disp, count * body.size, body.element};

    if (count != 1 && whole.size && !continues(builder, body, stride))
        whole.node = loop_over(builder, stride, body);
    return whole;
}

static struct piece shift(struct piece piece, int64_t by)
{
    piece.disp += by;
    return piece;
}

/* Drops the empty pieces, and merges runs that touch. Gives the number that is left. */
static size_t merge_runs(struct piece *pieces, size_t given)
{
    size_t count = 0;

    for (size_t i = 0; i < given; i++) {
        struct piece *last = count ? &pieces[count - 1] : NULL;
        if (last && !last->node && !pieces[i].node && last->disp + last->size == pieces[i].disp)
            last->size += pieces[i].size;
        else if (pieces[i].size)
            pieces[count++] = pieces[i];
    }
    return count;
}

/* How many of the first pieces one loop could stand for. A loop may not hide a leap, nor have the
 * stride that Open MPI would misread in our type of bytes: see decode_vector(). */
static size_t series_length(const struct piece *pieces, size_t count)
{
    int64_t stride = count > 1 ? pieces[1].disp - pieces[0].disp : 0;
    size_t length = 1;

    if (llabs(stride) >= MS_LEAP || stride == -1)
        return 1;
    while (length < count && pieces[length].node == pieces->node &&
           pieces[length].size == pieces->size &&
           pieces[length].disp - pieces[length - 1].disp == stride)
        length++;
    return length;
}

static bool is_worth_folding(const struct piece *pieces, size_t count)
{
    size_t series = 0;

    for (size_t i = 0; i < count; i += series_length(pieces + i, count - i))
        if (++series > MS_MAX(count / LEAST_GAIN, 1))
            return false;
    return count > 1;
}

/* Makes a loop of each series. Gives the number of pieces that is left. */
static size_t fold(struct builder *builder, struct piece *pieces, size_t given)
{
    size_t count = 0;

    for (size_t i = 0, length; i < given; i += length) {
        length = series_length(pieces + i, given - i);
        int64_t stride = length > 1 ? pieces[i + 1].disp - pieces[i].disp : 0;
        pieces[count++] = repeat(builder, (int64_t)length, stride, pieces[i]);
    }
    return count;
}

static struct piece list_of(struct builder *builder, const struct piece *pieces, size_t count)
{
    struct piece whole = {.disp = pieces->disp};
    int64_t *list = emit(builder, MS_LIST_WORDS + count * MS_ENTRY_WORDS, &whole.node);
    bool has_equal_runs = true;

    if (!list)
        return whole;
    for (size_t i = 0; i < count; i++) {
        int64_t *entry = list + MS_LIST_WORDS + i * MS_ENTRY_WORDS;
        entry[MS_ENTRY_START] = whole.size;
        entry[MS_ENTRY_DISP] = pieces[i].disp - whole.disp;
        entry[MS_ENTRY_CHILD] = pieces[i].node;
        whole.size += pieces[i].size;
        builder->bits |= entry[MS_ENTRY_DISP] | pieces[i].size;
        has_equal_runs = has_equal_runs && !pieces[i].node && pieces[i].size == pieces->size;
    }
    list[MS_LIST_KIND] = has_equal_runs ? MS_NODE_RUNS : MS_NODE_LIST;
    list[MS_LIST_COUNT] = (int64_t)count;
    return whole;
}

static MPI_Datatype common_element(const struct piece *pieces, size_t count)
{
    const struct piece *first = NULL;

    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        if (piece->size && !first)
            first = piece;
        if (piece->size && piece->element != first->element)
            return MPI_DATATYPE_NULL;
    }
    return first ? first->element : MPI_DATATYPE_NULL;
}

/* Puts pieces one after another. It rearranges the array. */
static struct piece join(struct builder *builder, struct piece *pieces, size_t given)
{
    MPI_Datatype element = common_element(pieces, given);
    size_t count = merge_runs(pieces, given);

    if (!count)
        return (struct piece){0};
    while (is_worth_folding(pieces, count))
        count = fold(builder, pieces, count);

    struct piece whole = count == 1 ? *pieces : list_of(builder, pieces, count);
    whole.element = element;
    return whole;
}

static int read_envelope(MPI_Datatype type, struct contents *c)
{
#ifdef MS_HAVE_LARGE_COUNT
    return PMPI_Type_get_envelope_c(type, &c->int_count, &c->address_count, &c->large_count,
                                    &c->type_count, &c->combiner);
#else
    int ints = 0;
    int addresses = 0;
    int types = 0;
    int code = PMPI_Type_get_envelope(type, &ints, &addresses, &types, &c->combiner);

    c->int_count = ints;
    c->address_count = addresses;
    c->type_count = types;
    return code;
#endif
}

bool ms_type_is_predefined(MPI_Datatype type)
{
    struct contents c = {0};

    return read_envelope(type, &c) || c.combiner == MPI_COMBINER_NAMED ||
           c.combiner == MPI_COMBINER_F90_REAL || c.combiner == MPI_COMBINER_F90_COMPLEX ||
           c.combiner == MPI_COMBINER_F90_INTEGER;
}

static int read_contents(MPI_Datatype type, struct contents *c)
{
    c->type = type;
    read_envelope(type, c);
    c->storage = ms_calloc(
        (size_t)(c->int_count + c->address_count + c->large_count + c->type_count + 1), 8);
    if (!c->storage)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory to decode a datatype");
    c->large = c->storage;
    c->addresses = (MPI_Aint *)(c->large + c->large_count);
    c->types = (MPI_Datatype *)(c->addresses + c->address_count);
    c->ints = (int *)(c->types + c->type_count);
#ifdef MS_HAVE_LARGE_COUNT
    int code = PMPI_Type_get_contents_c(type, c->int_count, c->address_count, c->large_count,
                                        c->type_count, c->ints, c->addresses, c->large, c->types);
#else
    int code = PMPI_Type_get_contents(type, (int)c->int_count, (int)c->address_count,
                                      (int)c->type_count, c->ints, c->addresses, c->types);
#endif
    if (!code)
        return MPI_SUCCESS;
    free(c->storage);
    return ms_fail(MPI_ERR_TYPE, "the MPI cannot decode the datatype (error %d)", code);
}

static int64_t next_count(struct contents *c)
{
    return c->large_count ? *c->large++ : *c->ints++;
}

static int64_t next_address(struct contents *c)
{
    return c->large_count ? *c->large++ : *c->addresses++;
}

/* Gives a reader for the next count counts, and moves c past them. */
static struct contents take_counts(struct contents *c, int64_t count)
{
    struct contents reader = *c;

    if (c->large_count)
        c->large += count;
    else
        c->ints += count;
    return reader;
}

static int64_t extent_of(MPI_Datatype type)
{
    MPI_Count lb = 0;
    MPI_Count extent = 0;

    PMPI_Type_get_extent_x(type, &lb, &extent);
    return extent;
}

static int64_t true_lb_of(MPI_Datatype type)
{
    MPI_Count lb = 0;
    MPI_Count extent = 0;

    PMPI_Type_get_true_extent_x(type, &lb, &extent);
    return lb;
}

/* The only predefined types with a hole are pairs that end in an int. */
static struct piece decode_predefined(struct builder *builder, MPI_Datatype type)
{
    const int64_t index = sizeof(int);
    MPI_Count size = 0;
    MPI_Count lb = 0;
    MPI_Count extent = 0;

    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_true_extent_x(type, &lb, &extent);
    if (size != extent && size > index)
        return join(builder,
                    (struct piece[]){{0, 0, size - index, type}, {0, extent - index, index, type}},
                    2);
    return (struct piece){0, 0, size, type};
}

static struct piece decode_vector(struct builder *builder, struct contents *c)
{
    int64_t extent = extent_of(c->types[0]);
    int64_t count = next_count(c);
    int64_t length = next_count(c);
    int64_t stride = c->combiner == MPI_COMBINER_VECTOR ? next_count(c) * extent : next_address(c);

    /* Open MPI takes a stride of -1 byte to mean no gaps. Its bounds are the ones that hold. */
    if (stride == -1 && true_lb_of(c->type) == true_lb_of(c->types[0]))
        stride = length * extent;
    return repeat(builder, count, stride,
                  repeat(builder, length, extent, decode(builder, c->types[0])));
}

/* The four indexed constructors, and struct. */
static struct piece decode_blocks(struct builder *builder, struct contents *c)
{
    bool one_length =
        c->combiner == MPI_COMBINER_INDEXED_BLOCK || c->combiner == MPI_COMBINER_HINDEXED_BLOCK;
    bool in_elements =
        c->combiner == MPI_COMBINER_INDEXED || c->combiner == MPI_COMBINER_INDEXED_BLOCK;
    int64_t count = next_count(c);
    struct contents lengths = take_counts(c, one_length ? 1 : count);
    struct piece *pieces = ms_calloc((size_t)count, sizeof *pieces);
    struct piece element = {0};
    struct piece block = {0};
    int64_t extent = 0;
    int64_t length = 0;

    if (!pieces) {
        builder->err = ms_fail(MPI_ERR_NO_MEM, "no host memory to decode a datatype");
        return element;
    }
    for (int64_t i = 0; i < count; i++) {
        bool new_type =
            i == 0 || (c->combiner == MPI_COMBINER_STRUCT && c->types[i] != c->types[i - 1]);
        int64_t last_length = length;

        if (new_type) {
            element = decode(builder, c->types[i]);
            extent = extent_of(c->types[i]);
        }
        if (i == 0 || !one_length)
            length = next_count(&lengths);
        if (new_type || length != last_length)
            block = repeat(builder, length, extent, element);
        pieces[i] = shift(block, in_elements ? next_count(c) * extent : next_address(c));
        builder->may_leap |= !in_elements && llabs(pieces[i].disp - pieces->disp) >= MS_LEAP;
    }

    struct piece whole = join(builder, pieces, (size_t)count);
    free(pieces);
    return whole;
}

static int64_t count_at(struct contents reader, int index)
{
    take_counts(&reader, index);
    return next_count(&reader);
}

static struct piece decode_subarray(struct builder *builder, struct contents *c)
{
    int dims = *c->ints++;
    struct contents sizes = take_counts(c, dims);
    struct contents lengths = take_counts(c, dims);
    struct contents starts = take_counts(c, dims);
    bool c_order = *c->ints == MPI_ORDER_C;
    struct piece piece = decode(builder, c->types[0]);
    int64_t stride = extent_of(c->types[0]);

    for (int i = 0; i < dims; i++) {
        int dim = c_order ? dims - 1 - i : i;
        piece = repeat(builder, count_at(lengths, dim), stride, piece);
        piece = shift(piece, count_at(starts, dim) * stride);
        stride *= count_at(sizes, dim);
    }
    return piece;
}

/* One dimension of a darray: blocks of the given length, dealt to the processes in turn. */
static struct piece deal(struct builder *builder, struct piece element, int64_t stride,
                         int64_t size, int64_t length, int64_t processes, int64_t place)
{
    int64_t first = place * length;
    int64_t period = processes * length;
    int64_t whole = size - first >= length ? (size - first - length) / period + 1 : 0;
    int64_t rest_at = first + whole * period;
    struct piece block = repeat(builder, length, stride, element);
    struct piece pieces[] = {
        shift(repeat(builder, whole, period * stride, block), first * stride),
        shift(repeat(builder, MS_MAX(size - rest_at, 0), stride, element), rest_at * stride)};

    return join(builder, pieces, 2);
}

static struct piece decode_darray(struct builder *builder, struct contents *c)
{
    int rank = c->ints[1];
    int dims = c->ints[2];

    c->ints += 3;
    struct contents sizes = take_counts(c, dims);
    const int *kinds = c->ints;
    const int *lengths = kinds + dims;
    const int *grid = lengths + dims;
    bool c_order = grid[dims] == MPI_ORDER_C;
    struct piece piece = decode(builder, c->types[0]);
    int64_t stride = extent_of(c->types[0]);

    for (int i = 0; i < dims; i++) {
        int dim = c_order ? dims - 1 - i : i;
        int64_t size = count_at(sizes, dim);
        int64_t length = lengths[dim];
        int place = rank; /* the grid is row-major in either order */

        for (int later = dim + 1; later < dims; later++)
            place /= grid[later];
        if (kinds[dim] == MPI_DISTRIBUTE_NONE || length == MPI_DISTRIBUTE_DFLT_DARG)
            length = kinds[dim] == MPI_DISTRIBUTE_CYCLIC ? 1 : (size + grid[dim] - 1) / grid[dim];
        piece = deal(builder, piece, stride, size, MS_MAX(length, 1), grid[dim], place % grid[dim]);
        stride *= size;
    }
    return piece;
}

static struct piece decode_contents(struct builder *builder, struct contents *c)
{
    switch (c->combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
        return decode(builder, c->types[0]);
    case MPI_COMBINER_CONTIGUOUS:
        return repeat(builder, next_count(c), extent_of(c->types[0]), decode(builder, c->types[0]));
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
        return decode_vector(builder, c);
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
    case MPI_COMBINER_STRUCT:
        return decode_blocks(builder, c);
    case MPI_COMBINER_SUBARRAY:
        return decode_subarray(builder, c);
    case MPI_COMBINER_DARRAY:
        return decode_darray(builder, c);
    default:
        builder->err = ms_fail(MPI_ERR_TYPE,
                               "the datatype has an unknown constructor (%d); "
                               "build it with those of MPI 3",
                               c->combiner);
        return (struct piece){0};
    }
}

static struct piece decode(struct builder *builder, MPI_Datatype type)
{
    struct contents contents = {0};
    struct piece piece = {0};

    if (builder->err)
        return piece;
    if (ms_type_is_predefined(type))
        return decode_predefined(builder, type);

    MPI_Datatype half = ms_half_original(type);
    if (half != MPI_DATATYPE_NULL)
        return decode_predefined(builder, half);
    if (builder->depth == DEEPEST)
        builder->err =
            ms_fail(MPI_ERR_TYPE, "the datatype nests more than %d constructors", DEEPEST);
    else
        builder->err = read_contents(type, &contents);
    if (builder->err)
        return piece;

    builder->depth++;
    piece = decode_contents(builder, &contents);
    builder->depth--;
    for (MPI_Count i = 0; i < contents.type_count; i++)
        if (!ms_type_is_predefined(contents.types[i]))
            PMPI_Type_free(&contents.types[i]);
    free(contents.storage);
    return piece;
}

static bool is_nested(const int64_t *words)
{
    int64_t node = 0;

    do {
        if (node + MS_LOOP_WORDS > MS_LAYOUT_WORDS || words[node + MS_LOOP_KIND] != MS_NODE_LOOP)
            return false;
        node = words[node + MS_LOOP_CHILD];
    } while (node);
    return true;
}

int ms_flatten(MPI_Datatype type, struct ms_layout *layout)
{
    struct builder builder = {.bits = 16};
    MPI_Count true_lb = 0;
    MPI_Count true_extent = 0;
    MPI_Count element_size = 0;
    int64_t header;

    emit(&builder, MS_LOOP_WORDS, &header);
    struct piece element = decode(&builder, type);
    layout->words = builder.words;
    if (builder.err)
        return builder.err;

    PMPI_Type_get_true_extent_x(type, &true_lb, &true_extent);
    layout->predefined = ms_type_is_predefined(type) || ms_type_is_half(type);
    layout->is_run = !element.node || !element.size;
    layout->size = (size_t)element.size;
    layout->element = element.element;
    if (element.size && element.element != MPI_DATATYPE_NULL)
        PMPI_Type_size_x(element.element, &element_size);
    layout->element_size = (size_t)element_size;
    layout->extent = extent_of(type);
    layout->true_lb = true_lb;
    layout->true_extent = true_extent;
    layout->origin = element.disp;
    layout->word_count = builder.count;
    write_loop(&builder, builder.words, layout->extent, element);
    layout->is_nested = is_nested(builder.words);
    layout->unit = (unsigned)(builder.bits & -builder.bits);
    return builder.may_leap ? ms_layout_find_landmarks(layout) : MPI_SUCCESS;
}
