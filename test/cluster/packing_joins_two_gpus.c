/* MPI_Pack and MPI_Unpack take buffers on two GPUs, of which neither reaches the other. 1 rank. */
#include <dlfcn.h>

#include "../graphs/recorder.h"
#include "../lib/summary.h"

enum {
    COUNT = 100001, /* blocks of three ints, so that a piece of the staging ends within one */
    PACKED = COUNT * sizeof(int[3])
};

static int from[COUNT][4], to[COUNT][4], packed[COUNT][3];

int main(void)
{
    uint64_t state = test_seed(0);
    MPI_Datatype type;

    summary_init(MPI_THREAD_SINGLE);
    const struct test_recorder *recorder = dlsym(RTLD_DEFAULT, "test_recorder");
    struct test_queue *q = test_queue_create_plain();
    struct test_pair arrays = test_pair_alloc(TEST_DEVICE, sizeof from);
    char *flat = test_alloc(TEST_DEVICE, PACKED);

    CHECK(recorder);
    recorder->move_to_new_gpu(flat, TEST_CUT_OFF_GPU);
    MPI_Type_vector(COUNT, 3, 4, MPI_INT, &type);
    MPI_Type_commit(&type);
    test_random_bytes(&state, from, sizeof from);
    test_upload(q, arrays.out, from, sizeof from);
    test_upload(q, arrays.in, to, sizeof to);
    test_sync(q);

    OK(MPI_Pack(arrays.out, 1, type, flat, PACKED, &(int){0}, MPI_COMM_WORLD));
    int before = recorder->count_launches();
    OK(MPI_Unpack(flat, PACKED, &(int){0}, arrays.in, 1, type, MPI_COMM_WORLD));
    CHECK_EQ(recorder->count_launches() - before, 4); /* two pieces, each on both GPUs */
    BARE(Pack)(from, 1, type, packed, PACKED, &(int){0}, MPI_COMM_WORLD);
    BARE(Unpack)(packed, PACKED, &(int){0}, to, 1, type, MPI_COMM_WORLD);
    EXPECT_SAME(q, flat, packed, PACKED);
    EXPECT_SAME(q, arrays.in, to, sizeof to);
    test_sync(q);
    MPI_Type_free(&type);

    summary_finish();
    CHECK_EQ(summary_staged("MPI_Pack"), PACKED);
    CHECK_EQ(summary_staged("MPI_Unpack"), PACKED);
    return 0;
}
