/* Random derived datatypes move the bytes that the MPI's own MPI_Pack and MPI_Unpack move, and
 * leave the gaps alone. Argument: the number of trials. 2 ranks. */
#include <string.h>

#include "../lib/random_type.h"

enum {
    MARGIN = 64,
    MAX_SPAN = MIB,
    ROOM = 2 * MIB,
    MOST_LOOPS = 7 /* more than a warp holds */
};

/* `count` elements in a buffer, whose first `bytes` bytes hold them and a margin on both sides. */
struct layout {
    MPI_Datatype type;
    int count, size;
    MPI_Aint origin;
    size_t bytes;
};

static struct test_queue *q;
static uint64_t shared; /* both ranks draw the same numbers from it */
static int trials;
static char *outs[TEST_MAX_KINDS], *ins[TEST_MAX_KINDS];
static char source[2][ROOM], target[ROOM], packed[ROOM];

static int size_of(MPI_Datatype type)
{
    int size;

    MPI_Type_size(type, &size);
    return size;
}

static int most_that_fit(MPI_Datatype type)
{
    MPI_Aint lower, extent;

    MPI_Type_get_extent(type, &lower, &extent);
    return (int)(MAX_SPAN / extent);
}

/* Vectors of vectors, forwards or backwards, which the kernels copy without a search. */
static MPI_Datatype nested_vectors(MPI_Datatype leaf)
{
    const int loops = 1 + test_random(&shared, MOST_LOOPS);
    MPI_Datatype type, inner;
    MPI_Aint lower, extent;

    MPI_Type_contiguous(1 << test_random(&shared, 3), leaf, &type);
    for (int left = loops; left; left--) {
        int room = most_that_fit(type) >> 2 * (left - 1);
        int count = 2 + test_random(&shared, 1 + (room < 400 ? room / 4 : 100));

        inner = type;
        MPI_Type_get_extent(inner, &lower, &extent);
        extent += (MPI_Aint)size_of(leaf) << test_random(&shared, 3);
        if (count * extent > MAX_SPAN)
            break;
        MPI_Type_create_hvector(count, 1, test_random(&shared, 4) ? extent : -extent, inner, &type);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

static MPI_Datatype draw_leaf(void)
{
    MPI_Datatype leaves[] = {MPI_CHAR, MPI_SHORT, MPI_FLOAT, MPI_DOUBLE};

    return leaves[test_random(&shared, COUNT_OF(leaves))];
}

/* With MPI_DATATYPE_NULL it may be of any basic types. */
static MPI_Datatype draw_type(MPI_Datatype leaf)
{
    if (test_random(&shared, 3))
        return test_random_type(&shared, leaf, 3);
    return nested_vectors(leaf == MPI_DATATYPE_NULL ? draw_leaf() : leaf);
}

static struct layout lay_out(MPI_Datatype type, int count)
{
    MPI_Aint lower, extent, shift = test_random(&shared, 2) ? 0 : test_random(&shared, 16);

    MPI_Type_get_extent(type, &lower, &extent);
    return (struct layout){type, count, count * size_of(type), MARGIN + shift - lower,
                           count * extent + 2L * MARGIN};
}

/* Enough elements for a message on either side of the inline limit, but at most `limit`. */
static int choose_count(MPI_Datatype type, int limit)
{
    int wanted = test_random(&shared, 3) ? 1 + test_random(&shared, 3)
                                         : 1 + test_random(&shared, TEST_LARGE) / size_of(type);

    limit = limit < most_that_fit(type) ? limit : most_that_fit(type);
    return wanted < limit ? wanted : limit;
}

static void pack_on_host(struct layout layout, const char *from)
{
    int position = 0;

    BARE(Pack)
    (from + layout.origin, layout.count, layout.type, packed, ROOM, &position, MPI_COMM_SELF);
    CHECK_EQ(position, layout.size);
}

/* Changes `target` as the peer's message does, which may end inside an element. */
static void receive_on_host(struct layout send, struct layout recv)
{
    int position = 0;

    pack_on_host(recv, target);
    pack_on_host(send, source[test_peer]);
    BARE(Unpack)
    (packed, recv.size, &position, target + recv.origin, recv.count, recv.type, MPI_COMM_SELF);
}

static void prepare(char *out, struct layout send, char *in, size_t in_bytes)
{
    test_random_bytes(&shared, source[0], send.bytes);
    test_random_bytes(&shared, source[1], send.bytes);
    test_random_bytes(&shared, target, in_bytes);
    test_slow(q);
    test_upload(q, out, source[test_rank], send.bytes);
    test_upload(q, in, target, in_bytes);
}

static MPI_Datatype absolute(char *buffer, struct layout layout)
{
    MPI_Datatype type;
    MPI_Aint address;

    MPI_Get_address(buffer + layout.origin, &address);
    MPI_Type_create_hindexed_block(1, layout.count, &address, layout.type, &type);
    MPI_Type_commit(&type);
    return type;
}

static void exchange(char *out, struct layout send, char *in, struct layout recv, bool bottom)
{
    bool enqueued = test_random(&shared, 4) >> test_rank & 1 && !q->plain;
    __typeof__(MPI_Sendrecv) *sendrecv = enqueued ? MPIX_Sendrecv_enqueue : MPI_Sendrecv;
    MPI_Status status;

    prepare(out, send, in, recv.bytes);
    if (bottom) {
        MPI_Datatype from = absolute(out, send), to = absolute(in, recv);

        sendrecv(MPI_BOTTOM, 1, from, test_peer, 0, MPI_BOTTOM, 1, to, test_peer, 0, q->comm,
                 &status);
        MPI_Type_free(&from);
        MPI_Type_free(&to);
    } else {
        sendrecv(out + send.origin, send.count, send.type, test_peer, 0, in + recv.origin,
                 recv.count, recv.type, test_peer, 0, q->comm, &status);
    }
    receive_on_host(send, recv);
    EXPECT_SAME(q, in, target, recv.bytes);
    EXPECT_SAME(q, out, source[test_rank], send.bytes);
    test_sync(q);
    CHECK_STATUS(&status, test_peer, 0, send.size);
}

static void same_layout(char *out, char *in, bool bottom)
{
    MPI_Datatype type = draw_type(MPI_DATATYPE_NULL);
    int count = choose_count(type, MAX_SPAN);
    struct layout send = lay_out(type, count), recv = lay_out(type, count);

    exchange(out, send, in, recv, bottom);
    MPI_Type_free(&type);
}

static void different_layouts(char *out, char *in, bool bottom)
{
    MPI_Datatype leaf = draw_leaf();

    for (int count = 0; count == 0;) {
        MPI_Datatype from = draw_type(leaf);
        MPI_Datatype to = draw_type(leaf);

        count = choose_count(from, most_that_fit(to) * size_of(to) / size_of(from));
        if (count > 0) {
            struct layout send = lay_out(from, count);
            struct layout recv = lay_out(to, (send.size + size_of(to) - 1) / size_of(to));

            exchange(out, send, in, recv, bottom);
        }
        MPI_Type_free(&from);
        MPI_Type_free(&to);
    }
}

static void pack_and_unpack(char *typed, char *flat)
{
    MPI_Datatype type = draw_type(MPI_DATATYPE_NULL);
    struct layout layout = lay_out(type, choose_count(type, MAX_SPAN));
    int start = test_random(&shared, MARGIN), room = layout.size + 2 * MARGIN, position = start;

    prepare(typed, layout, flat, room);
    MPI_Pack(typed + layout.origin, layout.count, type, flat, room, &position, q->comm);
    CHECK_EQ(position, start + layout.size);
    pack_on_host(layout, source[test_rank]);
    memcpy(target + start, packed, layout.size);
    EXPECT_SAME(q, flat, target, room);

    test_slow(q);
    test_upload(q, typed, source[test_peer], layout.bytes);
    position = start;
    MPI_Unpack(flat, room, &position, typed + layout.origin, layout.count, type, q->comm);
    CHECK_EQ(position, start + layout.size);
    position = 0;
    BARE(Unpack)
    (packed, layout.size, &position, source[test_peer] + layout.origin, layout.count, type,
     MPI_COMM_SELF);
    EXPECT_SAME(q, typed, source[test_peer], layout.bytes);
    test_sync(q);
    MPI_Type_free(&type);
}

static void cases(struct test_queue *queue)
{
    static const char *const names[] = {"the same layout", "different layouts", "Pack and Unpack"};
    /* Host memory on a plain communicator would only test the MPI. */
    int kinds = queue->plain ? TEST_POOL + 1 : test_kinds;

    q = queue;
    for (int trial = 0; trial < trials; trial++) {
        uint64_t own = test_seed(2 * trial + test_rank) + 1;
        int from = test_random(&own, 2) ? TEST_DEVICE : test_random(&own, kinds);
        int to = test_random(&own, 2) ? TEST_DEVICE : test_random(&own, kinds);
        bool bottom = test_random(&own, 5) == 0;

        shared = test_seed(2 * trial + q->plain) << 1;
        test_case("trial %d, %s, from %s to %s memory%s", trial, names[trial % 3],
                  test_kind_names[from], test_kind_names[to], bottom ? ", MPI_BOTTOM" : "");
        if (trial % 3 == 0)
            same_layout(outs[from], ins[to], bottom);
        else if (trial % 3 == 1)
            different_layouts(outs[from], ins[to], bottom);
        else
            pack_and_unpack(outs[from], ins[to]);
    }
}

int main(int argc, char **argv)
{
    trials = test_argument(argc, argv, 1, 300);
    test_init();
    for (int kind = 0; kind < test_kinds; kind++) {
        outs[kind] = test_alloc(kind, ROOM);
        ins[kind] = test_alloc(kind, ROOM);
    }
    test_on_both_comms(cases);
    return test_finish();
}
