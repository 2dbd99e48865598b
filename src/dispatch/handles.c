/* Frees the program's handles.
 *
 * A communicator is ours until the MPI has freed it, since its delete callbacks may use it. By then
 * the MPI may have given the handle to another thread, whose constructor drops what is left of it.
 */
#include "config.h"

#include "dispatch/dispatch.h"

#include "bypass/comm.h"
#include "dispatch/attributes.h"
#include "dispatch/deferred.h"
#include "nccl/choice.h"
#include "util/hold.h"

void ms_settle_comm(MPI_Comm handle)
{
    struct ms_comm *comm = ms_comm_find(handle);

    ms_deferred_flush(ms_bypass_of(comm));
    ms_comm_settle(comm);
}

int ms_derive_comm(MPI_Comm parent_handle, enum ms_derivation derivation, const MPI_Info *info,
                   MPI_Comm *child)
{
    struct ms_comm *parent = ms_comm_find(parent_handle);

    ms_comm_detach(*child); /* what an earlier communicator with this handle has left */
    ms_attributes_forget(*child);
    int err = parent ? ms_comm_inherit(parent, derivation, child) : MPI_SUCCESS;

    if (!err && (err = ms_nccl_inherit(parent, derivation, info, *child)) &&
        derivation != MS_DERIVE_IDUP)
        ms_free_comm(child);
    if (err)
        return err;
    ms_bypass_inherit(parent, derivation, *child);
    if (derivation == MS_DERIVE_DUP || derivation == MS_DERIVE_IDUP)
        ms_attributes_inherit(parent_handle, *child);
    return MPI_SUCCESS;
}

bool ms_put_off_free(enum ms_hold_kind kind, uint64_t key)
{
    if (!ms_hold_exists(kind, key))
        return false;
    ms_engine_tidy(); /* which ends the holds of what the streams have passed */
    return ms_hold_defer_free(kind, key);
}

static bool may_be_freed(const MPI_Comm *comm)
{
    return comm && *comm != MPI_COMM_WORLD && *comm != MPI_COMM_SELF;
}

static int give_back(MPI_Comm *comm, int (*free_in_mpi)(MPI_Comm *))
{
    MPI_Comm handle = *comm;

    ms_attributes_forget(handle);
    ms_deferred_flush(ms_bypass_of(ms_comm_find(handle)));
    ms_nccl_forget(handle);
    if (ms_put_off_free(MS_HOLD_COMM, MS_KEY(handle))) {
        ms_comm_detach(handle);
        *comm = MPI_COMM_NULL;
        return MPI_SUCCESS;
    }

    struct ms_comm *ours = ms_comm_retain(ms_comm_find(handle));
    ms_comm_detach_base(handle);
    int code = free_in_mpi(comm);
    if (!code)
        ms_comm_detach_if(handle, ours);
    ms_comm_release(ours);
    return code;
}

int ms_free_comm(MPI_Comm *comm)
{
    if (!may_be_freed(comm))
        return PMPI_Comm_free(comm);

    int code = ms_attributes_delete_all(*comm);
    return code ? code : give_back(comm, PMPI_Comm_free);
}

/* The MPI waits for every request here, and runs the delete callbacks after that. */
int ms_disconnect_comm(MPI_Comm *comm)
{
    if (!may_be_freed(comm))
        return PMPI_Comm_disconnect(comm);

    ms_settle_comm(*comm);
    return give_back(comm, PMPI_Comm_disconnect);
}
