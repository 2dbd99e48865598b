/* MPIX_Stream_create reads every way of writing a stream into an info object. */
#include <stdio.h>
#include <string.h>

#include "../lib/harness.h"

enum spelling {
    LOWER_CASE,
    UPPER_CASE,
    ZERO_RUNS,
    SPELLINGS
};

static void spell(const void *native, enum spelling spelling, char *text)
{
    unsigned char bytes[sizeof native];

    memcpy(bytes, &native, sizeof native);
    for (size_t i = 0; i < sizeof bytes;) {
        size_t zeros = 0;

        while (spelling == ZERO_RUNS && i + zeros < sizeof bytes && bytes[i + zeros] == 0)
            zeros++;
        if (zeros)
            text += sprintf(text, "[%zu]", zeros);
        else
            text += sprintf(text, spelling == UPPER_CASE ? "%02X" : "%02x", bytes[i]);
        i += zeros ? zeros : 1;
    }
}

static void use_stream(void *native, const char *value, struct test_pair pair)
{
    static int seed;
    MPIX_Stream stream;
    MPI_Info info;

    test_case("the value %s", value);
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "cudaStream_t");
    MPI_Info_set(info, "value", value);
    OK(MPIX_Stream_create(info, &stream));
    MPI_Info_free(&info);

    struct test_queue *q = test_queue_adopt(native, stream);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &q->comm);
    for (int form = TEST_ENQUEUED; form <= TEST_LEGACY; form++) {
        test_slow(q);
        test_exchange(q, q->comm, form, pair, ++seed);
    }
    test_queue_destroy(q);
    MPIX_Stream_free(&stream);
}

static void cuda_streams(void)
{
    struct test_queue *owner = test_queue_create(MPI_COMM_NULL);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_SMALL);
    void *natives[] = {owner->native, NULL, TEST_CUDA_LEGACY, TEST_CUDA_PER_THREAD};
    char value[64];

    for (int i = 0; i < COUNT_OF(natives); i++) {
        for (int spelling = 0; spelling < SPELLINGS; spelling++) {
            spell(natives[i], spelling, value);
            use_stream(natives[i], value, pair);
        }
    }
    test_queue_destroy(owner);
}

static void set_hex(void)
{
    static const unsigned char bytes[] = {0x01, 0xab, 0xf0, 0x9c};
    char value[64];
    MPI_Info info;
    int found;

    test_case("MPIX_Info_set_hex");
    MPI_Info_create(&info);
    OK(MPIX_Info_set_hex(info, "key", bytes, sizeof bytes));
    MPI_Info_get(info, "key", sizeof value - 1, value, &found);
    CHECK(found && strcasecmp(value, "01abf09c") == 0);
    MPI_Info_free(&info);
}

static void serial_context(MPI_Info info)
{
    int value = 1;
    MPIX_Stream stream;
    MPI_Comm comm;

    test_case("no type");
    OK(MPIX_Stream_create(info, &stream));
    CHECK(stream != MPIX_STREAM_NULL);
    OK(MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm));
    test_return_errors(comm);
    CHECK(MPIX_Allreduce_enqueue(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS);
    CHECK(MPIX_Send_enqueue(&value, 1, MPI_INT, test_rank, 0, comm) != MPI_SUCCESS);
    OK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQ(value, test_size);
    OK(MPI_Comm_free(&comm));
    OK(MPIX_Stream_free(&stream));
}

static void support_queries(void)
{
    int supported = -1;

    test_case("support queries");
    OK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &supported));
    CHECK_EQ(!supported, !MPIX_Query_cuda_support());
    CHECK(supported || !test_on_cuda);
}

int main(void)
{
    MPI_Info empty;

    test_init();
    set_hex();
    support_queries();
    if (test_on_cuda)
        cuda_streams();
    serial_context(MPI_INFO_NULL);
    MPI_Info_create(&empty);
    serial_context(empty);
    MPI_Info_free(&empty);
    return test_finish();
}
