/* Evenly spaced blocks flatten to loops, whatever their constructor. The host's packing and the
 * kernels' search both find what the MPI's MPI_Pack does, in any range of the packed bytes. */
#include "config.h"

#include <mpistream.h>
#include <string.h>

#include "datatype/layout.h"
#include "datatype/locate.h"
#include "unit.h"

enum {
    MOST_BLOCKS = 1024,
    ROOM = 1 << 20,
    ORIGIN = ROOM / 2,
    MOST_ELEMENTS = 600
};

static char buffer[ROOM], packed[ROOM], got[ROOM], want[ROOM];

static void check_range(const struct ms_layout *layout, size_t skip, size_t bytes)
{
    const ptrdiff_t origin = ORIGIN + layout->origin;

    got[bytes] = 0;
    ms_layout_gather(layout->words, buffer + origin, skip, bytes, got);
    CHECK(!memcmp(got, packed + skip, bytes) && !got[bytes]);

    memset(got, 0, ROOM);
    memset(want, 0, ROOM);
    for (size_t i = skip; i < skip + bytes; i++) {
        ptrdiff_t at = origin + ms_locate(layout->words, i).disp;
        CHECK(buffer[at] == packed[i]);
        want[at] = packed[i];
    }
    ms_layout_scatter(layout->words, got + origin, skip, bytes, packed + skip);
    CHECK(!memcmp(got, want, ROOM));
}

/* Frees the type. Gives the number of words that it has beside the header. */
static size_t check_type(MPI_Datatype type)
{
    struct ms_layout *layout;
    int bytes = 0;

    MPI_Type_commit(&type);
    CHECK(!ms_layout_find(type, &layout));

    int count = 1 + unit_random(MOST_ELEMENTS) % (int)(ORIGIN / 2 / layout->extent);
    MPI_Pack(buffer + ORIGIN, count, type, packed, ROOM, &bytes, MPI_COMM_SELF);
    check_range(layout, 0, (size_t)bytes);

    MPI_Datatype of_bytes;
    CHECK(!ms_layout_find_byte_type(layout, &of_bytes));
    MPI_Pack(buffer + ORIGIN, count, of_bytes, got, ROOM, &(int){0}, MPI_COMM_SELF);
    CHECK(!memcmp(got, packed, (size_t)bytes));

    int skip = unit_random(bytes);
    check_range(layout, (size_t)skip, (size_t)unit_random(bytes - skip + 1));

    size_t words = layout->word_count - MS_LOOP_WORDS;
    CHECK_EQ(layout->is_nested, words <= 2 * (size_t)MS_LOOP_WORDS); /* a list here has more */
    MPI_Type_free(&type);
    return words;
}

static size_t list_words(int entries)
{
    return MS_LIST_WORDS + (size_t)entries * MS_ENTRY_WORDS;
}

static void indexed_rows_are_two_loops(void)
{
    int rows = 4 + unit_random(8), columns = 4 + unit_random(8), length = 1 + unit_random(40);
    int stride = (length + 1 + unit_random(3)) * (unit_one_in(2) ? 1 : -1);
    int places[MOST_BLOCKS];
    MPI_Datatype type;

    for (int i = 0; i < rows * columns; i++)
        places[i] = (i / columns * (columns + 1) + i % columns) * stride;
    MPI_Type_create_indexed_block(rows * columns, length, places, MPI_CHAR, &type);
    CHECK_EQ(check_type(type), 2 * MS_LOOP_WORDS);
}

static void whole_faces_are_one_loop(void)
{
    int edge = 3 + unit_random(14);
    MPI_Datatype type;

    MPI_Type_create_subarray(3, (int[]){edge, edge, edge}, (int[]){edge, edge, 1},
                             (int[]){0, 0, unit_random(edge)}, MPI_ORDER_C, MPI_DOUBLE, &type);
    CHECK_EQ(check_type(type), MS_LOOP_WORDS);
}

/* No three blocks in a row are evenly spaced. */
static void uneven_blocks_are_a_list(void)
{
    int count = 3 + unit_random(unit_one_in(2) ? 4 : MOST_BLOCKS - 3);
    int length = 1 + unit_random(18), spread = unit_one_in(2) ? 1 : 20;
    int places[MOST_BLOCKS], lengths[MOST_BLOCKS];
    MPI_Datatype type;

    for (int i = 0; i < count; i++) {
        places[i] = 40 * i + i % 2;
        lengths[i] = length + unit_random(spread);
    }
    MPI_Type_indexed(count, lengths, places, MPI_CHAR, &type);
    CHECK_EQ(check_type(type), list_words(count));
}

/* Open MPI would misread such a loop in the type of bytes that a receive makes. */
static void reversed_bytes_are_a_list(void)
{
    MPI_Datatype type;

    MPI_Type_create_indexed_block(4, 1, (int[]){3, 2, 1, 0}, MPI_CHAR, &type);
    CHECK_EQ(check_type(type), list_words(4));
}

/* Evenly spaced clusters, whose blocks come in turns. */
static void leaps_stay_visible(void)
{
    const MPI_Aint distance = MS_LEAP + 1000 + unit_random(3 * MS_LEAP);
    const int clusters = 4 + unit_random(250), blocks = 1 + unit_random(4);
    MPI_Aint places[MOST_BLOCKS], first = unit_random(2 * MS_LEAP) - MS_LEAP;
    struct ms_layout *layout;
    MPI_Datatype type;

    for (int i = 0; i < clusters * blocks; i++)
        places[i] = first + i % clusters * distance + i / clusters * 100L;
    MPI_Type_create_hindexed_block(clusters * blocks, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    CHECK(!ms_layout_find(type, &layout));
    CHECK_EQ(layout->landmark_count, 2 * (clusters - 1));
    for (long i = 0; i < clusters - 1; i++) {
        CHECK_EQ(layout->landmarks[2 * i], first + i * distance + (blocks - 1) * 100L + 3);
        CHECK_EQ(layout->landmarks[2 * i + 1], first + (i + 1) * distance);
    }
    MPI_Type_free(&type);
}

/* A quotient can go wrong only next to a multiple, and soonest at the largest. */
static void reciprocals_divide_exactly(void)
{
    const uint64_t power = UINT64_C(1) << unit_random(34);
    const uint64_t divisor = power + (uint64_t)unit_random(unit_one_in(2) ? 2 : 1 << 30) % power;
    const uint64_t multiple = (UINT32_MAX - 1) / divisor * divisor;
    const uint64_t dividends[] = {0, divisor - 1, divisor, multiple - 1, multiple, UINT32_MAX - 1};

    for (int i = 0; i < COUNT_OF(dividends); i++)
        if (dividends[i] < UINT32_MAX)
            CHECK_EQ(ms_divide((uint32_t)dividends[i], ms_reciprocal(divisor)),
                     dividends[i] / divisor);
}

static bool is_uploaded(MPI_Datatype type)
{
    struct ms_layout *layout;

    CHECK(!ms_layout_find(type, &layout));
    return layout->copies;
}

static void equal_types_are_uploaded_once(void)
{
    const struct {
        int start;
        MPI_Datatype element;
        bool is_known;
    } columns[] = {{1, MPI_INT, false},
                   {1, MPI_INT, true},
                   {2, MPI_INT, false},
                   {2, MPI_FLOAT, false},
                   {1, MPI_INT, true}};
    MPI_Datatype type;
    MPI_Info info;
    char *device;

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    MPI_Alloc_mem(sizeof(int[8][8]), info, &device);
    memcpy(device + MPIX_GUARDED_TWIN, buffer, sizeof(int[8][8]));
    for (int i = 0; i < COUNT_OF(columns); i++) {
        MPI_Type_create_subarray(2, (int[]){8, 8}, (int[]){8, 1}, (int[]){0, columns[i].start},
                                 MPI_ORDER_C, columns[i].element, &type);
        MPI_Type_commit(&type);
        CHECK_EQ(is_uploaded(type), columns[i].is_known);
        MPI_Pack(device, 1, type, got, ROOM, &(int){0}, MPI_COMM_SELF);
        MPI_Pack(buffer, 1, type, want, ROOM, &(int){0}, MPI_COMM_SELF);
        CHECK(!memcmp(got, want, sizeof(int[8])));
        MPI_Type_free(&type);
    }
    MPI_Free_mem(device);
    MPI_Info_free(&info);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    unit_fill(buffer, ROOM, 1);
    RUN(indexed_rows_are_two_loops, 50);
    RUN(whole_faces_are_one_loop, 20);
    RUN(uneven_blocks_are_a_list, 100);
    RUN(reversed_bytes_are_a_list, 5);
    RUN(leaps_stay_visible, 50);
    RUN(reciprocals_divide_exactly, 1000);
    RUN(equal_types_are_uploaded_once, 1);
    return MPI_Finalize();
}
