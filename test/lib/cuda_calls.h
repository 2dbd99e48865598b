/* For code that calls CUDA itself: checked calls and driver symbols. */
#ifndef TEST_CUDA_CALLS_H
#define TEST_CUDA_CALLS_H

#include <dlfcn.h>
#include <stdlib.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "harness.h"

#define CUDA(call) test_check_cuda(HERE, (cudaError_t)(call))
/* Calls the driver, which programs are not linked with. */
#define DRIVER(name, ...) CHECK_EQ(((__typeof__(name) *)test_driver_symbol(#name))(__VA_ARGS__), 0)

static inline void test_check_cuda(const char *file, int line, cudaError_t err)
{
    if (err != cudaSuccess)
        test_fail(file, line, "CUDA says: %s", cudaGetErrorString(err));
}

static inline void *test_driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(driver);

    void *symbol = dlsym(driver, name);
    CHECK(symbol);
    return symbol;
}

/* Where an entry of the list asks for old_driver.c, that has to be at work. */
static inline void test_check_driver_age(void)
{
    CHECK(!getenv("LD_AUDIT") || !dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxRecordEvent"));
}

/* Like test_init(), but skips the test on the cpu back end. */
static inline void test_init_cuda(void)
{
    test_init();
    if (!test_on_cuda)
        test_skip("this test needs TEST_BACKEND=cuda");
}

#endif
