/* Lets a test see which way its data went, by the summary that MPI_Finalize prints. */
#ifndef TEST_SUMMARY_H
#define TEST_SUMMARY_H

#include "harness.h"

/* In place of test_init(). It returns once the ranks know of each other's devices. */
void summary_init(int thread_level);

/* In place of test_finish(). */
void summary_finish(void);

/* After that: the bytes of a call that were mapped or went through shared memory, and those that
 * were staged for the MPI. */
long summary_bypassed(const char *call);
long summary_staged(const char *call);

/* Of the mapped ones, those that went through device memory of the library's. */
long summary_relayed(const char *call);

#endif
