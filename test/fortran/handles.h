/* Lets one Fortran source use any of the three bindings. */
/* clang-format off */
#if defined(BINDING_mpi_f08)
#define USE_MPI use mpi_f08
#define HANDLE(kind) type(kind)
#define VAL(handle) handle%MPI_VAL
#define STATUS(name) type(MPI_Status) :: name
#define STATUSES(name, count) type(MPI_Status) :: name(count)
#define TAG_OF(status) status%MPI_TAG
#define TAG_AT(statuses, index) statuses(index)%MPI_TAG
#else
#if defined(BINDING_mpi)
#define USE_MPI use mpi
#else
#define USE_MPI
#endif
#define HANDLE(kind) integer
#define VAL(handle) handle
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define STATUSES(name, count) integer :: name(MPI_STATUS_SIZE, count)
#define TAG_OF(status) status(MPI_TAG)
#define TAG_AT(statuses, index) statuses(MPI_TAG, index)
#endif

#define CHECK(claim) call test_check(__LINE__, merge(1, 0, claim))
#define PRODUCE(device, count, first) call test_produce(VAL(comm), device, count, first, 1)
#define EXPECT(device, count, first, step) call test_expect(__LINE__, device, count, 1, first, step)
