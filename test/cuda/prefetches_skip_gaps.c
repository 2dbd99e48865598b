/* Managed memory is prefetched for a datatype that fills most of its span, and not for one that is
 * mostly gaps, as the face of an array is. 1 rank. */
#include "../lib/cuda_calls.h"

enum {
    ROWS = 256,
    PITCH = 16 << 10,
    SPAN = ROWS * PITCH
};

static bool is_prefetched(int row_bytes)
{
    char *array = test_alloc(TEST_MANAGED, SPAN), *flat = test_alloc(TEST_DEVICE, SPAN);
    MPI_Datatype type;
    int location;

    MPI_Type_vector(ROWS, row_bytes, PITCH, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    OK(MPI_Pack(array, 1, type, flat, SPAN, &(int){0}, MPI_COMM_WORLD));
    CUDA(cudaMemRangeGetAttribute(&location, sizeof location,
                                  cudaMemRangeAttributeLastPrefetchLocation, array, PITCH));
    MPI_Type_free(&type);
    test_free(array);
    test_free(flat);
    return location != cudaInvalidDeviceId;
}

int main(void)
{
    test_init();
    CHECK(!is_prefetched(PITCH / 16));
    CHECK(is_prefetched(PITCH - 8));
    return test_finish();
}
