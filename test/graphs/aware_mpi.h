/* A stand-in for a CUDA-aware MPI on the cpu back end, which TEST_AWARE_MPI turns on in the
 * recorder's library. Tests look these up by name. */
#ifndef TEST_AWARE_MPI_H
#define TEST_AWARE_MPI_H

#include <dlfcn.h>
#include <stdatomic.h>

/* The sends, receives and allreduces that the MPI has started on device memory. */
extern atomic_int test_aware_operations;

void test_aware_forget_imports(void);

/* After MPI_Init: makes the program one whose code for streams is loaded later. */
static inline void aware_mpi_forget_imports(void)
{
    __typeof__(&test_aware_forget_imports) forget;

    *(void **)&forget = dlsym(RTLD_DEFAULT, "test_aware_forget_imports");
    forget();
}

#endif
