/* Stands in for the C library's allocator, and fails the first call from each place in mpistream.
 */
#ifndef TEST_FAILING_MEMORY_H
#define TEST_FAILING_MEMORY_H

/* Failures begin. The file lists the places to spare; one that ends the job is added to it. */
void failing_memory_start(const char *spared);

int failing_memory_places(void);

/* Prints the places whose blocks have not been given back, and gives their number. */
int failing_memory_leaks(void);

#endif
