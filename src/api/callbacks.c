/* The wrappers of the calls that register the program's callbacks: error handlers, generalized
 * requests, and the attributes of communicators. */
#include "config.h"

#include "dispatch/attributes.h"
#include "interpose/errhandler.h"
#include "interpose/grequest.h"
#include "util/error.h"
#include "util/export.h"

/* ---- Error handlers and generalized requests ---- */

#define CREATE_ERRHANDLER(kind)                                                                    \
    MS_EXPORT int MPI_##kind##_create_errhandler(MPI_##kind##_errhandler_function *function,       \
                                                 MPI_Errhandler *errhandler)                       \
    {                                                                                              \
        ms_errhandler_function *relay = (ms_errhandler_function *)function;                        \
        int err = ms_errhandler_relay(&relay, sizeof(MPI_##kind));                                 \
        return err ? ms_raise(MPI_COMM_WORLD, err)                                                 \
                   : PMPI_##kind##_create_errhandler((__typeof__(function))relay, errhandler);     \
    }
CREATE_ERRHANDLER(Comm)
CREATE_ERRHANDLER(File)
CREATE_ERRHANDLER(Win)
#ifdef MS_HAVE_SESSIONS
CREATE_ERRHANDLER(Session)
#endif

#ifdef MS_HAVE_ERRHANDLER_SET
/* MPI 3 removed this name. MPIs still export it, but their headers may refuse it. */
MS_EXPORT int ms_errhandler_create(MPI_Comm_errhandler_function *function,
                                   MPI_Errhandler *errhandler) __asm__("MPI_Errhandler_create");

int ms_errhandler_create(MPI_Comm_errhandler_function *function, MPI_Errhandler *errhandler)
{
    return MPI_Comm_create_errhandler(function, errhandler);
}
#endif

MS_EXPORT int MPI_Grequest_start(MPI_Grequest_query_function *query_fn,
                                 MPI_Grequest_free_function *free_fn,
                                 MPI_Grequest_cancel_function *cancel_fn, void *extra_state,
                                 MPI_Request *request)
{
    return ms_raise(MPI_COMM_WORLD,
                    ms_grequest_start(query_fn, free_fn, cancel_fn, extra_state, request));
}

/* ---- Attributes ---- */

MS_EXPORT int MPI_Comm_set_attr(MPI_Comm comm, int comm_keyval, void *attribute_val)
{
    int code = PMPI_Comm_set_attr(comm, comm_keyval, attribute_val);

    if (!code)
        ms_attributes_add(comm, comm_keyval);
    return code;
}

MS_EXPORT int MPI_Comm_delete_attr(MPI_Comm comm, int comm_keyval)
{
    int code = PMPI_Comm_delete_attr(comm, comm_keyval);

    if (!code)
        ms_attributes_remove(comm, comm_keyval);
    return code;
}

MS_EXPORT int MPI_Comm_free_keyval(int *comm_keyval)
{
    if (!comm_keyval || !ms_attributes_defer_free(*comm_keyval))
        return PMPI_Comm_free_keyval(comm_keyval);
    *comm_keyval = MPI_KEYVAL_INVALID;
    return MPI_SUCCESS;
}

/* MPI 2 deprecated these names, and headers may refuse them. */
MS_EXPORT int ms_attr_put(MPI_Comm comm, int keyval, void *value) __asm__("MPI_Attr_put");
MS_EXPORT int ms_attr_delete(MPI_Comm comm, int keyval) __asm__("MPI_Attr_delete");
MS_EXPORT int ms_keyval_free(int *keyval) __asm__("MPI_Keyval_free");

int ms_attr_put(MPI_Comm comm, int keyval, void *value)
{
    return MPI_Comm_set_attr(comm, keyval, value);
}

int ms_attr_delete(MPI_Comm comm, int keyval)
{
    return MPI_Comm_delete_attr(comm, keyval);
}

int ms_keyval_free(int *keyval)
{
    return MPI_Comm_free_keyval(keyval);
}
