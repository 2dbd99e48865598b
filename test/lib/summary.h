/* Lets a test see which way its data went, by the log and by the summary of MPI_Finalize. */
#ifndef TEST_SUMMARY_H
#define TEST_SUMMARY_H

#include "harness.h"

enum summary_column {
    SUMMARY_CALLS,
    SUMMARY_SHARED,
    SUMMARY_MAPPED,
    SUMMARY_THROUGH_MPI,
    SUMMARY_STAGED,
    SUMMARY_BY_KERNELS,
    SUMMARY_BY_NCCL,
    SUMMARY_RELAYED,
    SUMMARY_ON_DEVICE,
    SUMMARY_COLUMNS
};

/* Catch this rank's standard error in between, also the report of a check that fails. */
void log_begin(void);
void log_end(void);

/* How often the phrase is in what has been caught, so far or last. */
int log_count(const char *phrase);

/* In place of test_init(). It returns once the ranks know of each other's devices. */
void summary_init(int thread_level);

/* In place of test_finish(). */
void summary_finish(void);

/* After that: a cell, or 0 for a call without a row. */
long summary_count(const char *call, enum summary_column column);

/* The bytes of a call that were mapped or went through shared memory, and those that
 * were staged for the MPI. */
long summary_bypassed(const char *call);
long summary_staged(const char *call);

/* Of the mapped ones, those that went through device memory of the library's. */
long summary_relayed(const char *call);

#endif
