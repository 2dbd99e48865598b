/* Stands in for the C library's allocator, and fails the first call from each place in mpistream.
 */
#ifndef TEST_FAILING_MEMORY_H
#define TEST_FAILING_MEMORY_H

/* Failures begin. The file lists the places to spare; one that ends the job is added to it. */
void failing_memory_start(const char *spared);

/* From here on, at most so many places fail. Gives how many of the last allowance were left. */
int failing_memory_allow(int failures);

/* Each place that has failed will do so again. */
void failing_memory_rewind(void);

int failing_memory_places(void);

/* Prints the places whose blocks have not been given back, and gives their number. */
int failing_memory_leaks(void);

#endif
