/* Every form of cudaMemcpy and cudaMemset on pool memory is waited for, whether it was made before
 * the first MPI call on such memory or after. The rank sends to itself. The first argument is 1 for
 * per-thread default streams, and the second for an enqueue call as that first one. */
#include <string.h>
#include <unistd.h>

#include "../lib/cuda_calls.h"

enum {
    WIDTH = 256,
    ROWS = 4,
    BYTES = WIDTH * ROWS,
    OLD = 1,
    NEW = 7
};

/* The runtime's own names for programs that are built for per-thread default streams. */
#define TWIN(name) __typeof__(name) name##_ptds;
TWIN(cudaMemset)
TWIN(cudaMemset2D)
TWIN(cudaMemset3D)
TWIN(cudaMemcpy)
TWIN(cudaMemcpy2D)
TWIN(cudaMemcpy3D)
TWIN(cudaMemcpy2DFromArray)
#define CALL(name, ...) CUDA((is_per_thread ? name##_ptds : name)(__VA_ARGS__))

static bool is_per_thread;
static char on_host[BYTES];
static char *on_device;
static cudaArray_t array;

static struct cudaPitchedPtr rows_at(void *at)
{
    return (struct cudaPitchedPtr){at, WIDTH, WIDTH, ROWS};
}

/* Each of these fills a buffer with NEW. The first lets the stream finish its earlier work. */

static void from_host(char *buffer)
{
    CALL(cudaMemcpy, buffer, on_host, BYTES, cudaMemcpyHostToDevice);
}

static void set(char *buffer)
{
    CALL(cudaMemset, buffer, NEW, BYTES);
}

static void set_2d(char *buffer)
{
    CALL(cudaMemset2D, buffer, WIDTH, NEW, WIDTH, ROWS);
}

static void set_3d(char *buffer)
{
    CALL(cudaMemset3D, rows_at(buffer), NEW, (struct cudaExtent){WIDTH, ROWS, 1});
}

static void copy(char *buffer)
{
    CALL(cudaMemcpy, buffer, on_device, BYTES, cudaMemcpyDefault);
}

static void copy_on_device(char *buffer)
{
    CALL(cudaMemcpy, buffer, on_device, BYTES, cudaMemcpyDeviceToDevice);
}

static void copy_2d(char *buffer)
{
    CALL(cudaMemcpy2D, buffer, WIDTH, on_device, WIDTH, WIDTH, ROWS, cudaMemcpyDefault);
}

static void copy_3d(char *buffer)
{
    struct cudaMemcpy3DParms how = {.srcPtr = rows_at(on_device),
                                    .dstPtr = rows_at(buffer),
                                    .extent = {WIDTH, ROWS, 1},
                                    .kind = cudaMemcpyDefault};

    CALL(cudaMemcpy3D, &how);
}

static void from_array(char *buffer)
{
    CALL(cudaMemcpy2DFromArray, buffer, WIDTH, array, 0, 0, WIDTH, ROWS, cudaMemcpyDeviceToDevice);
}

static void from_peer(char *buffer)
{
    int device;

    CUDA(cudaGetDevice(&device));
    CUDA(cudaMemcpyPeer(buffer, device, on_device, device, BYTES));
}

static void (*const forms[])(char *) = {from_host,      set,     set_2d,  set_3d,     copy,
                                        copy_on_device, copy_2d, copy_3d, from_array, from_peer};

static void dawdle(void *arg)
{
    (void)arg;
    usleep(20000);
}

static void delay_stream(void)
{
    CUDA(cudaLaunchHostFunc(is_per_thread ? cudaStreamPerThread : cudaStreamLegacy, dawdle, NULL));
}

static char *make_buffer(void)
{
    char *buffer = test_alloc(TEST_POOL, BYTES);

    CUDA(cudaMemset(buffer, OLD, BYTES));
    CUDA(cudaDeviceSynchronize());
    return buffer;
}

static void move(void *to, const void *from)
{
    OK(MPI_Sendrecv(from, BYTES, MPI_BYTE, test_rank, 0, to, BYTES, MPI_BYTE, test_rank, 0,
                    MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

static void expect(const char *buffer, char value)
{
    char got[BYTES];

    move(got, buffer);
    CHECK_EQ(got[0], value);
    CHECK_EQ(got[BYTES - 1], value);
}

static void try_all(const char *when)
{
    char *buffers[COUNT_OF(forms)];
    char *source = make_buffer();
    char *kept = make_buffer();

    for (int i = 0; i < COUNT_OF(forms); i++)
        buffers[i] = make_buffer();
    for (int i = 0; i < COUNT_OF(forms); i++) {
        delay_stream();
        forms[i](buffers[i]);
    }
    delay_stream();
    CALL(cudaMemcpy, kept, source, BYTES, cudaMemcpyDefault);

    for (int i = 0; i < COUNT_OF(forms); i++) {
        test_case("form %d, %s", i, when);
        expect(buffers[i], NEW);
    }
    test_case("a receive into the source of a copy, %s", when);
    move(source, on_host);
    expect(kept, OLD);
}

/* The memset is behind a kernel that ends only once the call has returned. */
static void try_enqueued(void)
{
    struct test_queue *q = test_queue_create(MPI_COMM_SELF);
    struct test_queue *by_default =
        test_queue_adopt(is_per_thread ? cudaStreamPerThread : cudaStreamLegacy, MPIX_STREAM_NULL);
    char *buffer = make_buffer();
    char *got = test_alloc(TEST_DEVICE, BYTES);

    test_case("an enqueue call on a non-blocking stream");
    test_hold(by_default);
    set(buffer);
    OK(MPIX_Sendrecv_enqueue(buffer, BYTES, MPI_BYTE, 0, 0, got, BYTES, MPI_BYTE, 0, 0, q->comm,
                             MPI_STATUS_IGNORE));
    test_linger();
    test_release();
    test_sync(q);
    expect(got, NEW);
    test_queue_destroy(q);
}

int main(int argc, char **argv)
{
    struct cudaChannelFormatDesc format = {.x = 8, .f = cudaChannelFormatKindUnsigned};

    test_init_cuda();
    is_per_thread = test_argument(argc, argv, 1, 0);
    memset(on_host, NEW, BYTES);

    char *warm = test_alloc(TEST_DEVICE, BYTES); /* so that the kernels get loaded */
    move(warm, on_host);
    on_device = test_alloc(TEST_DEVICE, BYTES);
    CUDA(cudaMemset(on_device, NEW, BYTES));
    CUDA(cudaMallocArray(&array, &format, WIDTH, ROWS, 0));
    CUDA(cudaMemcpy2DToArray(array, 0, 0, on_host, WIDTH, WIDTH, ROWS, cudaMemcpyDefault));

    if (test_argument(argc, argv, 2, 0))
        try_enqueued();
    else
        try_all("before the first call");
    try_all("after it");
    return test_finish();
}
