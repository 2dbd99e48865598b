/* With derived types on both sides, one-sided calls do what MPI_Pack, MPI_Unpack and
 * MPI_Reduce_local do on the host, and leave the gaps alone. 2 ranks. */
#include <stdlib.h>
#include <string.h>

#include "../lib/random_type.h"
#include "../lib/window.h"

enum {
    ROOM = 64 * KIB,
    ROUNDS = 24
};

/* count elements of a type, from disp bytes into a buffer. */
struct shape {
    MPI_Datatype type;
    int count;
    MPI_Aint disp;
};

static int size_of(MPI_Datatype type)
{
    int size;

    MPI_Type_size(type, &size);
    return size;
}

/* Places the shape at the buffer's start. False if it is too long. */
static bool fit(struct shape *shape)
{
    MPI_Aint lb, extent, true_lb, true_extent;

    MPI_Type_get_extent(shape->type, &lb, &extent);
    MPI_Type_get_true_extent(shape->type, &true_lb, &true_extent);
    shape->disp = true_lb < 0 ? (15 - true_lb) / 16 * 16 : 0;
    return extent > 0 && shape->disp + true_lb + true_extent + (shape->count - 1) * extent <= ROOM;
}

static void choose(uint64_t *state, struct shape *local, struct shape *remote)
{
    for (;;) {
        local->type = test_random_type(state, MPI_UNSIGNED, 2);
        remote->type = test_random_type(state, MPI_UNSIGNED, 2);
        local->count = size_of(remote->type) / (int)sizeof(int);
        remote->count = size_of(local->type) / (int)sizeof(int);
        if (fit(local) && fit(remote))
            return;
        MPI_Type_free(&local->type);
        MPI_Type_free(&remote->type);
    }
}

static int pack(const char *from, struct shape shape, void *flat)
{
    int bytes = 0;

    BARE(Pack)(from + shape.disp, shape.count, shape.type, flat, ROOM, &bytes, MPI_COMM_SELF);
    return bytes;
}

static void unpack(const void *flat, char *to, struct shape shape)
{
    int bytes = 0;

    BARE(Unpack)(flat, ROOM, &bytes, to + shape.disp, shape.count, shape.type, MPI_COMM_SELF);
}

/* Both ranks start from the same bytes, so each can work out what the other does to it. */
static void one_round(const struct test_window *w, char *origin, char *result, uint64_t *state,
                      int verb)
{
    static char host_origin[ROOM], host_result[ROOM], host_window[ROOM];
    static unsigned given[ROOM / sizeof(int)], old[ROOM / sizeof(int)];
    struct shape l, r;

    choose(state, &l, &r);
    test_random_bytes(state, host_origin, ROOM);
    test_random_bytes(state, host_result, ROOM);
    test_random_bytes(state, host_window, ROOM);
    test_upload(w->q, origin, host_origin, ROOM);
    test_upload(w->q, result, host_result, ROOM);
    test_upload(w->q, w->base, host_window, ROOM);

    int ints = pack(host_origin, l, given) / (int)sizeof(int);
    pack(host_window, r, old);
    if (verb % 2)
        unpack(old, host_result, l);
    if (verb >= 2)
        BARE(Reduce_local)(old, given, ints, MPI_UNSIGNED, MPI_SUM);
    if (verb != 1)
        unpack(given, host_window, r);

    test_epoch_open(w, TEST_FENCE);
    if (verb == 0)
        RMA(w->form, Put, origin + l.disp, l.count, l.type, test_peer, r.disp, r.count, r.type,
            w->win);
    else if (verb == 1)
        RMA(w->form, Get, result + l.disp, l.count, l.type, test_peer, r.disp, r.count, r.type,
            w->win);
    else if (verb == 2)
        RMA(w->form, Accumulate, origin + l.disp, l.count, l.type, test_peer, r.disp, r.count,
            r.type, MPI_SUM, w->win);
    else
        RMA(w->form, Get_accumulate, origin + l.disp, l.count, l.type, result + l.disp, l.count,
            l.type, test_peer, r.disp, r.count, r.type, MPI_SUM, w->win);
    MPI_Type_free(&l.type);
    MPI_Type_free(&r.type);
    test_epoch_close(w, TEST_FENCE);

    EXPECT_SAME(w->q, w->base, host_window, ROOM);
    EXPECT_SAME(w->q, result, host_result, ROOM);
    test_sync(w->q);
}

/* One side contiguous, so that the copy kernel follows the other's layout; and a type with padding.
 */
static void strided_pairs(const struct test_window *w, char *origin)
{
    struct pair {
        double value;
        int index;
    } given[4], held[8];
    MPI_Datatype every_other;

    test_case("MPI_MAXLOC and a put into every other pair, %s", test_form_names[w->form]);
    memset(given, 0, sizeof given);
    memset(held, 0, sizeof held);
    for (int i = 0; i < 8; i++) {
        given[i / 2].value = 3;
        given[i / 2].index = 100;
        held[i].value = held[i].index = i;
    }
    test_upload(w->q, origin, given, sizeof given);
    test_upload(w->q, w->base, held, sizeof held);
    MPI_Type_vector(4, 1, 2, MPI_DOUBLE_INT, &every_other);
    MPI_Type_commit(&every_other);

    test_epoch_open(w, TEST_FENCE);
    RMA(w->form, Accumulate, origin, 4, MPI_DOUBLE_INT, test_peer, 0, 1, every_other, MPI_MAXLOC,
        w->win);
    test_epoch_close(w, TEST_FENCE);
    held[0].value = held[2].value = 3;
    held[0].index = held[2].index = 100;
    EXPECT_SAME(w->q, w->base, held, sizeof held);
    MPI_Type_free(&every_other);

    MPI_Type_vector(2, 1, 2, MPI_DOUBLE, &every_other);
    MPI_Type_commit(&every_other);
    test_epoch_open(w, TEST_FENCE);
    RMA(w->form, Put, origin, 2, MPI_DOUBLE, test_peer, 6 * sizeof *held, 1, every_other, w->win);
    test_epoch_close(w, TEST_FENCE);
    held[6].value = 3;
    memcpy(&held[7].value, (char *)given + sizeof(double), sizeof(double));
    EXPECT_SAME(w->q, w->base, held, sizeof held);
    MPI_Type_free(&every_other);
    test_sync(w->q);
}

static void cases(struct test_queue *q)
{
    struct test_window w = test_window_create(q, TEST_DEVICE, ROOM, MPI_INFO_NULL);
    char *origin = test_alloc(TEST_DEVICE, ROOM);
    char *result = test_alloc(test_rank ? TEST_DEVICE : TEST_PAGEABLE, ROOM);
    uint64_t state = test_seed(0);

    for (int round = 0; round < ROUNDS; round++) {
        w.form = q->plain || round / 4 % 2 ? TEST_LEGACY : TEST_ENQUEUED;
        test_case("round %d, %s", round, test_form_names[w.form]);
        one_round(&w, origin, result, &state, round % 4);
        if (round % 4 == 0 && !q->plain)
            strided_pairs(&w, origin);
    }
    test_window_free(&w);
    test_free(origin);
    test_free(result);
}

int main(void)
{
    test_init();
    test_on_both_comms(cases);
    return test_finish();
}
