/* A wish for NCCL that cannot be met fails on every rank, with its cause, and leaves the
 * communicator usable. 2 ranks. */
#include <dlfcn.h>
#include <string.h>

#include "../lib/harness.h"

static MPI_Info wish(const char *value)
{
    static MPI_Info info = MPI_INFO_NULL;

    if (info != MPI_INFO_NULL)
        MPI_Info_free(&info);
    if (value) {
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpistream_nccl", value);
    }
    return info;
}

static void check_refusal(int err, int class, const char *words)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;

    test_case("%s", words);
    CHECK_CLASS(err, class);
    MPI_Error_string(err, text, &length);
    CHECK(strstr(text, words));
}

int main(void)
{
    MPI_Comm copy;

    test_init();
    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    test_return_errors(q->comm);
    test_return_errors(MPI_COMM_WORLD);

    check_refusal(MPI_Comm_dup_with_info(q->comm, wish(test_rank ? "on" : NULL), &copy),
                  MPI_ERR_NOT_SAME, "only some ranks");
    CHECK(copy == MPI_COMM_NULL);
    check_refusal(MPI_Comm_set_info(q->comm, wish("perhaps")), MPI_ERR_INFO_VALUE, "perhaps");
    check_refusal(MPI_Comm_dup_with_info(MPI_COMM_WORLD, wish("2"), &copy), MPI_ERR_INFO_VALUE,
                  "on or off");
    OK(MPI_Comm_set_info(q->comm, wish("off")));

    bool has_nccl = dlopen("libnccl.so.2", RTLD_LAZY);
    for (int plain = 0; plain < 2; plain++) {
        int err = MPI_Comm_set_info(plain ? MPI_COMM_WORLD : q->comm, wish("On"));
        if (has_nccl)
            OK(err);
        else
            check_refusal(err, MPI_ERR_UNSUPPORTED_OPERATION, "libnccl.so.2");
    }
    wish(NULL);
    test_allreduce(q, q->comm, TEST_ENQUEUED, test_pair_alloc(TEST_DEVICE, TEST_LARGE), 1);
    test_queue_destroy(q);
    return test_finish();
}
