/* Jobs on the host: the kernels of the cpu back end, and CUDA's way to pageable memory. */
#include "job.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "harness.h"

static void write_data(const struct test_job *job)
{
    uint64_t key = test_job_key(job);
    size_t at = job->from;

    if (job->host) {
        memcpy(job->data + at, job->host + at, job->to - at);
        return;
    }
    for (; at % 8 == 0 && at + 8 <= job->to; at += 8) {
        uint64_t word = test_job_word(job, key, at / 8);
        memcpy(job->data + at, &word, 8);
    }
    for (; at < job->to; at++)
        job->data[at] = test_job_byte(job, key, at);
}

static void compare_data(const struct test_job *job)
{
    uint64_t key = test_job_key(job);
    size_t at = job->from;

    if (job->host && memcmp(job->data + at, job->host + at, job->to - at) == 0)
        return;
    for (; !job->host && at % 8 == 0 && at + 8 <= job->to; at += 8) {
        uint64_t word;
        memcpy(&word, job->data + at, 8);
        if (word != test_job_word(job, key, at / 8))
            break;
    }
    for (; at < job->to; at++) {
        unsigned char got = job->data[at], want = test_job_byte(job, key, at);
        if (got == want)
            continue;
        if (!__atomic_exchange_n(&job->board->failed, 1, __ATOMIC_RELAXED))
            test_job_blame(job, at, got, want);
        return;
    }
}

static void sleep_us(long us)
{
    nanosleep(&(struct timespec){.tv_nsec = us * 1000}, NULL);
}

void test_job_run(const struct test_job *job)
{
    switch (job->action) {
    case TEST_WRITE:
        write_data(job);
        break;
    case TEST_COMPARE:
        compare_data(job);
        break;
    case TEST_READ:
        memcpy(job->host, job->data, job->to);
        break;
    case TEST_SLOW:
        sleep_us(1000);
        break;
    case TEST_HOLD:
        while (__atomic_load_n(&job->board->released, __ATOMIC_ACQUIRE) < job->ticket)
            sleep_us(100);
        break;
    case TEST_ADVANCE:
        job->board->step++;
        break;
    }
}

void test_job_run_and_keep(void *job)
{
    test_job_run(job);
}

void test_job_run_once(void *job)
{
    test_job_run(job);
    free(job);
}

struct test_job *test_job_copy(const struct test_job *job)
{
    struct test_job *copy = malloc(sizeof *copy);

    CHECK(copy);
    *copy = *job;
    return copy;
}
