/* Turns the arguments of the Fortran module's calls into C's. */
#ifndef MS_FORTRAN_CROSSING_H
#define MS_FORTRAN_CROSSING_H

#include <mpi.h>
#include <mpistream.h>
#include <stdbool.h>
#include <stdint.h>

/* A stream's handle is an integer in both languages. */
#define ms_stream_f2c(stream) (stream)
#define ms_stream_c2f(stream) (stream)

typedef void (*ms_host_function)(void *);
typedef void *ms_address;

enum ms_direction {
    MS_SENDS,
    MS_RECEIVES
};

/* One call. The first argument that is refused sets code, and raises it. */
struct ms_crossing {
    MPI_Comm comm;
    MPI_Win win;
    bool has_neighbors;
    int code;
    void *arrays[2];
};

void *ms_cross_buffer(struct ms_crossing *crossing, const char *name, void *at);

/* The stream writes statuses after the call has returned, so they are used where they are. */
MPI_Status *ms_cross_statuses(struct ms_crossing *crossing, const char *name, void *at,
                              MPI_Status *ignore);

/* These arrays last until ms_cross_end(), which gives the call's code. */
MPI_Datatype *ms_cross_types(struct ms_crossing *crossing, enum ms_direction direction,
                             const void *buffer, const MPI_Fint *types);
MPI_Request *ms_cross_requests(struct ms_crossing *crossing, int count, const MPI_Fint *requests);
void ms_cross_requests_back(int count, const MPI_Request *converted, MPI_Fint *requests);
int ms_cross_end(struct ms_crossing *crossing);

/* The module gives this address for an array that is not contiguous. */
void *ms_cross_scattered(void);

/* The module's, which calls the next once for each kind of handles. */
void ms_cross_tell_constants(void);
void ms_cross_learn(void *bottom, void *in_place, void *status, void *statuses, int status_size);

#endif
