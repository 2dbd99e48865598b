/* The wrappers of the calls that free or change objects which the library keeps track of. */
#include "config.h"

#include <mpistream.h>
#include <stdio.h>
#include <string.h>

#include "api/init.h"
#include "bypass/comm.h"
#include "datatype/half.h"
#include "dispatch/dispatch.h"
#include "dispatch/file.h"
#include "nccl/choice.h"
#include "request/catch_up.h"
#include "util/export.h"
#include "util/runtime.h"

MS_EXPORT int MPI_Comm_free(MPI_Comm *comm)
{
    return ms_free_comm(comm);
}

MS_EXPORT int MPI_Comm_disconnect(MPI_Comm *comm)
{
    MS_HEARS_FROM_PEERS(__func__);
    return ms_disconnect_comm(comm);
}

#ifdef MS_HAVE_SESSIONS
MS_EXPORT int MPI_Comm_create_from_group(MPI_Group group, const char *tag, MPI_Info info,
                                         MPI_Errhandler errhandler, MPI_Comm *newcomm)
{
    MS_HEARS_FROM_PEERS(__func__);

    ms_runtime_hush();
    int code = PMPI_Comm_create_from_group(group, tag, info, errhandler, newcomm);
    ms_runtime_unhush();
    return code;
}

MS_EXPORT int MPI_Intercomm_create_from_groups(MPI_Group local_group, int local_leader,
                                               MPI_Group remote_group, int remote_leader,
                                               const char *tag, MPI_Info info,
                                               MPI_Errhandler errhandler, MPI_Comm *newintercomm)
{
    MS_HEARS_FROM_PEERS(__func__);

    ms_runtime_hush();
    int code =
        PMPI_Intercomm_create_from_groups(local_group, local_leader, remote_group, remote_leader,
                                          tag, info, errhandler, newintercomm);
    ms_runtime_unhush();
    return code;
}
#endif

static int refresh(MPI_Comm comm, int code)
{
    struct ms_comm *found = ms_comm_find(comm);
    const struct ms_bypass_comm *bypass = ms_bypass_of(found);

    if (found && !code)
        ms_comm_refresh(found);
    if (bypass && bypass->node_comm && !code)
        ms_comm_refresh(bypass->node_comm);
    return code;
}

MS_EXPORT int MPI_Comm_set_errhandler(MPI_Comm comm, MPI_Errhandler errhandler)
{
    return refresh(comm, PMPI_Comm_set_errhandler(comm, errhandler));
}

#ifdef MS_HAVE_ERRHANDLER_SET
/* MPI 3 removed this name. MPIs still export it, but their headers may refuse it. */
MS_EXPORT int ms_errhandler_set(MPI_Comm comm,
                                MPI_Errhandler errhandler) __asm__("MPI_Errhandler_set");

int ms_errhandler_set(MPI_Comm comm, MPI_Errhandler errhandler)
{
    return MPI_Comm_set_errhandler(comm, errhandler);
}
#endif

MS_EXPORT int MPI_Comm_set_name(MPI_Comm comm, const char *comm_name)
{
    return refresh(comm, PMPI_Comm_set_name(comm, comm_name));
}

MS_EXPORT int MPI_Comm_set_info(MPI_Comm comm, MPI_Info info)
{
    MS_HEARS_FROM_PEERS(__func__);
    ms_settle_comm(comm);
    int code = PMPI_Comm_set_info(comm, info);

    return code ? code : ms_raise(comm, ms_nccl_set_info(comm, info));
}

MS_EXPORT int MPIX_Type_get_half(MPI_Datatype *float16, MPI_Datatype *bfloat16)
{
    int err = float16 && bfloat16 ? ms_init() : ms_refuse_null(float16 ? "bfloat16" : "float16");

    if (err)
        return ms_raise(MPI_COMM_WORLD, err);
    ms_halves_are_known = true;
    *float16 = ms_halves[MS_FLOAT16].handle;
    *bfloat16 = ms_halves[MS_BFLOAT16].handle;
    return MPI_SUCCESS;
}

/* A half type of ours stays. MPI_Type_get_contents may give it, and the program then frees it. */
MS_EXPORT int MPI_Type_free(MPI_Datatype *datatype)
{
    if (!datatype)
        return PMPI_Type_free(datatype);
    if (!ms_half_is_made(*datatype)) {
        ms_layout_forget(*datatype);
        ms_runtime_await_pass();
        if (!ms_put_off_free(MS_HOLD_TYPE, MS_KEY(*datatype)))
            return PMPI_Type_free(datatype);
    }
    *datatype = MPI_DATATYPE_NULL;
    return MPI_SUCCESS;
}

MS_EXPORT int MPI_Op_free(MPI_Op *op)
{
    if (!op || !ms_put_off_free(MS_HOLD_OP, MS_KEY(*op)))
        return PMPI_Op_free(op);
    *op = MPI_OP_NULL;
    return MPI_SUCCESS;
}

MS_EXPORT int MPI_Error_string(int errorcode, char *string, int *resultlen)
{
    char detail[MS_ERROR_TEXT];

    int code = PMPI_Error_string(errorcode, string, resultlen);
    if (!code && ms_error_detail(errorcode, detail)) {
        snprintf(string, MPI_MAX_ERROR_STRING, "mpistream: %s", detail);
        *resultlen = (int)strlen(string);
    }
    return code;
}

MS_EXPORT int MPI_File_open(MPI_Comm comm, const char *filename, int amode, MPI_Info info,
                            MPI_File *fh)
{
    MS_HEARS_FROM_PEERS(__func__);
    struct ms_comm *found = ms_comm_find(comm);
    struct ms_file *file;

    ms_settle_comm(comm);
    int err = PMPI_File_open(comm, filename, amode, info, fh);
    if (!err && ms_comm_has_streams(found))
        ms_must(ms_file_attach(*fh, found, &file)); /* the other ranks have it open */
    return err;
}

MS_EXPORT int MPI_File_close(MPI_File *fh)
{
    MS_HEARS_FROM_PEERS(__func__);
    if (fh)
        ms_file_detach(*fh);
    return PMPI_File_close(fh);
}

#define END_OF_SPLIT(name, pointer)                                                                \
    static int end_##name(MPI_File fh, void *buf, MPI_Status *status)                              \
    {                                                                                              \
        return PMPI_File_##name##_end(fh, buf, status);                                            \
    }                                                                                              \
    MS_EXPORT int MPI_File_##name##_end(MPI_File fh, pointer buf, MPI_Status *status)              \
    {                                                                                              \
        return ms_raise_file(fh, ms_file_end_split(fh, (void *)buf, status, end_##name));          \
    }
END_OF_SPLIT(read_all, void *)
END_OF_SPLIT(read_at_all, void *)
END_OF_SPLIT(read_ordered, void *)
END_OF_SPLIT(write_all, const void *)
END_OF_SPLIT(write_at_all, const void *)
END_OF_SPLIT(write_ordered, const void *)
