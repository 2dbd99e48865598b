/* Where the MPI is wrong, an attribute has the kind, and passes it on to duplicates. */
#include "config.h"

#include "call/topology.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int keyval = MPI_KEYVAL_INVALID;

int ms_call_note_topology(MPI_Comm comm, int kind)
{
    int code = MPI_SUCCESS;
    int made;

    if (comm == MPI_COMM_NULL || ms_call_topology(comm) == kind)
        return MPI_SUCCESS;
    pthread_mutex_lock(&lock);
    if (keyval == MPI_KEYVAL_INVALID &&
        !(code = PMPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &made, NULL)))
        keyval = made;
    pthread_mutex_unlock(&lock);
    return code ? code : PMPI_Comm_set_attr(comm, keyval, (void *)(intptr_t)kind);
}

int ms_call_topology(MPI_Comm comm)
{
    int kind = MPI_UNDEFINED;
    int is_noted = 0;
    void *noted = NULL;

    if (keyval != MPI_KEYVAL_INVALID)
        PMPI_Comm_get_attr(comm, keyval, &noted, &is_noted);
    if (!is_noted)
        PMPI_Topo_test(comm, &kind);
    return is_noted ? (int)(intptr_t)noted : kind;
}

void ms_call_forget_topologies(void)
{
    int made = atomic_exchange(&keyval, MPI_KEYVAL_INVALID);

    if (made != MPI_KEYVAL_INVALID)
        PMPI_Comm_free_keyval(&made);
}
