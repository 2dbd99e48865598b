/* Adds CUDA's memory to the kinds that the MPI reports in mpi_memory_alloc_kinds, of MPI 4.1. */
#include "config.h"

#include <stdio.h>

#include "device/cuda.h"
#include "util/export.h"
#include "util/hint.h"

#define KEY "mpi_memory_alloc_kinds"

/* code is that of the call which has made the info. */
static int add_cuda(int code, const MPI_Info *info)
{
    char kinds[MPI_MAX_INFO_VAL + 1] = "mpi,system";
    char listed[sizeof kinds + sizeof ",cuda,"];

    if (code || !ms_cuda_has_driver())
        return code;
    ms_hint_read(*info, KEY, kinds);
    snprintf(listed, sizeof listed, ",%s,", kinds);
    if (strstr(listed, ",cuda,"))
        return MPI_SUCCESS;
    snprintf(listed, sizeof listed, "%s%scuda", kinds, *kinds ? "," : "");
    return PMPI_Info_set(*info, KEY, listed);
}

MS_EXPORT int MPI_Comm_get_info(MPI_Comm comm, MPI_Info *info_used)
{
    return add_cuda(PMPI_Comm_get_info(comm, info_used), info_used);
}

MS_EXPORT int MPI_Win_get_info(MPI_Win win, MPI_Info *info_used)
{
    return add_cuda(PMPI_Win_get_info(win, info_used), info_used);
}

MS_EXPORT int MPI_File_get_info(MPI_File fh, MPI_Info *info_used)
{
    return add_cuda(PMPI_File_get_info(fh, info_used), info_used);
}

#ifdef MS_HAVE_SESSIONS
MS_EXPORT int MPI_Session_get_info(MPI_Session session, MPI_Info *info_used)
{
    return add_cuda(PMPI_Session_get_info(session, info_used), info_used);
}
#endif
