/* Device memory and stream work for programs that may not be linked with the library.
 *
 * With TEST_BARE set they run without it, on host memory. Communicators are Fortran's. */
#ifndef TEST_FORTRAN_SUPPORT_H
#define TEST_FORTRAN_SUPPORT_H

#include <mpi.h>

#if MPI_ABI_VERSION > 0 /* it has no Fortran handles */
#define MPI_Fint int
#define MPI_Comm_c2f MPI_Comm_toint
#define MPI_Comm_f2c MPI_Comm_fromint
#endif

int *test_device_ints(int count);

/* A duplicate of MPI_COMM_WORLD with a cpu stream. */
MPI_Fint test_stream_comm(void);

/* Writes first, first + step and so on: late, on comm's stream, or now if it has none. */
void test_produce(MPI_Fint comm, int *device, int count, int first, int step);

/* Ends the job unless the claim holds, or device has those values at that stride. */
void test_check(int line, int claim);
void test_expect(int line, const int *device, int count, int stride, int first, int step);

#endif
