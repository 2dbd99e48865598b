/* Fortran's buffers, statuses and arrays of handles, as C takes them. */
#include "fortran/crossing.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "fortran/raise.h"

_Static_assert(sizeof(MPI_Fint) == 4, "an INTEGER is passed as an int");
_Static_assert(sizeof(MPI_Aint) == 8, "as the module declares it");
_Static_assert(sizeof(MPI_Count) == 8, "as the module declares it");

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct constants {
    void *bottom, *in_place, *status, *statuses;
} constants[2];
static int constant_count;
static bool statuses_differ;
static char scattered;

void *ms_cross_scattered(void)
{
    return &scattered;
}

void ms_cross_learn(void *bottom, void *in_place, void *status, void *statuses, int status_size)
{
    constants[constant_count++] = (struct constants){bottom, in_place, status, statuses};
    statuses_differ = statuses_differ || status_size * sizeof(MPI_Fint) != sizeof(MPI_Status);
}

static void refuse(struct ms_crossing *crossing, int class, const char *what, const char *why)
{
    char text[200];

    snprintf(text, sizeof text, "%s %s", what, why);
    if (!crossing->code)
        crossing->code = mpistream_refuse(class, text, crossing->comm, crossing->win);
}

void *ms_cross_buffer(struct ms_crossing *crossing, const char *name, void *at)
{
    pthread_once(&once, ms_cross_tell_constants);
    if (at == &scattered)
        refuse(crossing, MPI_ERR_BUFFER, name,
               "is an array section that is not contiguous; pass its first element, with a "
               "derived datatype");
    for (int i = 0; i < constant_count; i++) {
        if (at == constants[i].bottom)
            return MPI_BOTTOM;
        if (at == constants[i].in_place)
            return MPI_IN_PLACE;
    }
    return at;
}

MPI_Status *ms_cross_statuses(struct ms_crossing *crossing, const char *name, void *at,
                              MPI_Status *ignore)
{
    pthread_once(&once, ms_cross_tell_constants);
    for (int i = 0; i < constant_count; i++)
        if (at == constants[i].status || at == constants[i].statuses)
            return ignore;
    if (at == &scattered)
        refuse(crossing, MPI_ERR_ARG, name, "is an array section that is not contiguous");
    if (statuses_differ)
        refuse(crossing, MPI_ERR_ARG, name,
               "cannot be written, since this MPI's Fortran status is not its C status; ignore it");
    return at;
}

static void *new_array(struct ms_crossing *crossing, int count, size_t size)
{
    void *array = calloc(count > 0 ? (size_t)count : 1, size);

    if (!array)
        refuse(crossing, MPI_ERR_NO_MEM, "no host memory", "for an array of handles");
    crossing->arrays[crossing->arrays[0] != NULL] = array;
    return array;
}

/* 0 where the communicator does not suit the call, which then says so. */
static int count_neighbors(MPI_Comm comm, enum ms_direction direction)
{
    int topology = MPI_UNDEFINED;
    int in = 0;
    int out = 0;
    int other = 0;

    PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) {
        PMPI_Cartdim_get(comm, &other);
        return 2 * other;
    }
    if (topology == MPI_GRAPH) {
        PMPI_Comm_rank(comm, &other);
        PMPI_Graph_neighbors_count(comm, other, &in);
        return in;
    }
    if (topology == MPI_DIST_GRAPH)
        PMPI_Dist_graph_neighbors_count(comm, &in, &out, &other);
    return direction == MS_SENDS ? out : in;
}

static int count_peers(const struct ms_crossing *crossing, enum ms_direction direction)
{
    int inter = 0;
    int size = 0;

    if (crossing->comm == MPI_COMM_NULL)
        return 0;
    if (crossing->has_neighbors)
        return count_neighbors(crossing->comm, direction);
    PMPI_Comm_test_inter(crossing->comm, &inter);
    (inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(crossing->comm, &size);
    return size;
}

MPI_Datatype *ms_cross_types(struct ms_crossing *crossing, enum ms_direction direction,
                             const void *buffer, const MPI_Fint *types)
{
    int count = buffer == MPI_IN_PLACE ? 0 : count_peers(crossing, direction);
    MPI_Datatype *converted = new_array(crossing, count, sizeof(MPI_Datatype));

    for (int i = 0; converted && i < count; i++)
        converted[i] = MPI_Type_f2c(types[i]);
    return converted;
}

MPI_Request *ms_cross_requests(struct ms_crossing *crossing, int count, const MPI_Fint *requests)
{
    MPI_Request *converted = new_array(crossing, count, sizeof(MPI_Request));

    for (int i = 0; converted && i < count; i++)
        converted[i] = MPI_Request_f2c(requests[i]);
    return converted;
}

void ms_cross_requests_back(int count, const MPI_Request *converted, MPI_Fint *requests)
{
    for (int i = 0; converted && i < count; i++)
        if (converted[i]) /* Open MPI converts a bad handle to NULL */
            requests[i] = MPI_Request_c2f(converted[i]);
}

int ms_cross_end(struct ms_crossing *crossing)
{
    free(crossing->arrays[0]);
    free(crossing->arrays[1]);
    return crossing->code;
}
