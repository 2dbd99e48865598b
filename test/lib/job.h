/* One piece of work on a test's stream, as a kernel and a host function both understand it. */
#ifndef TEST_JOB_H
#define TEST_JOB_H

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define TEST_ANYWHERE __host__ __device__
extern "C" {
#else
#define TEST_ANYWHERE __attribute__((always_inline)) /* also in a build for debugging */
#endif

/* Host memory that the streams can reach too. A process has one. */
struct test_board {
    unsigned step;     /* counts test_advance() */
    unsigned released; /* counts test_release() */
    unsigned failed;   /* whoever sets it describes the mismatch below */
    int line;
    const char *file;
    size_t offset;
    unsigned char got, want;
};

enum test_action {
    TEST_WRITE,
    TEST_COMPARE,
    TEST_READ,
    TEST_SLOW,
    TEST_HOLD,
    TEST_ADVANCE
};

struct test_job {
    enum test_action action;
    struct test_board *board;
    unsigned char *data;
    size_t from, to;
    unsigned char *host; /* the other side of the data, or NULL for the pattern */
    uint64_t mask;       /* the pattern is random words, masked and then multiplied by weight */
    unsigned weight;
    unsigned seed;
    unsigned ticket; /* TEST_HOLD waits for so many releases */
    int line;
    const char *file;
};

TEST_ANYWHERE static inline uint64_t test_hash(uint64_t x)
{
    x = (x ^ (x >> 31)) * 0x9e3779b97f4a7c15u;
    x = (x ^ (x >> 29)) * 0xd1342543de82ef95u;
    return x ^ (x >> 32);
}

TEST_ANYWHERE static inline uint64_t test_job_key(const struct test_job *job)
{
    uint64_t step = *(volatile unsigned *)&job->board->step;

    return test_hash((step + 1) << 32 | job->seed);
}

TEST_ANYWHERE static inline uint64_t test_job_word(const struct test_job *job, uint64_t key,
                                                   size_t index)
{
    return (test_hash(key + index) & job->mask) * job->weight;
}

/* The byte that belongs at `offset`. Words are little-endian, like every host that CUDA runs on. */
TEST_ANYWHERE static inline unsigned char test_job_byte(const struct test_job *job, uint64_t key,
                                                        size_t offset)
{
    if (job->host)
        return job->host[offset];
    return (unsigned char)(test_job_word(job, key, offset / 8) >> (offset % 8 * 8));
}

TEST_ANYWHERE static inline void test_job_blame(const struct test_job *job, size_t offset,
                                                unsigned char got, unsigned char want)
{
    job->board->file = job->file;
    job->board->line = job->line;
    job->board->offset = offset;
    job->board->got = got;
    job->board->want = want;
}

/* Does the job on the calling thread. */
void test_job_run(const struct test_job *job);
/* Host functions that do a job from test_job_copy(). The second frees it. */
void test_job_run_and_keep(void *job);
void test_job_run_once(void *job);
struct test_job *test_job_copy(const struct test_job *job);

/* The kernels. Each call returns a cudaError_t. */
int test_kernels_load(void);
int test_kernels_launch(const struct test_job *job, void *stream);
int test_kernels_launch_new(void *stream);
/* A kernel that does nothing, as a programmatic dependent of the one before it. */
int test_kernels_launch_dependent(void *stream);

#ifdef __CUDACC__
}
#endif

#endif
