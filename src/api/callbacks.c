/* The wrappers of the calls that register the program's callbacks: error handlers, generalized
 * requests, and the attributes of MPI_COMM_SELF. */
#include "config.h"

#include "api/callbacks.h"

#include <pthread.h>

#include "interpose/errhandler.h"
#include "interpose/grequest.h"
#include "util/export.h"
#include "util/memory.h"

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

struct attribute {
    int keyval;
    bool is_freed; /* by the program, but we still need it */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct attribute *attributes; /* oldest first */
static size_t count, room;

/* With the lock. Gives the entry that it has removed, or a fresh one. */
static struct attribute take_out(int keyval)
{
    struct attribute taken = {.keyval = keyval};
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        *(attributes[i].keyval == keyval ? &taken : &attributes[kept++]) = attributes[i];
    count = kept;
    return taken;
}

/* Without memory for a note, the MPI deletes the attribute when it would. */
MS_EXPORT int MPI_Comm_set_attr(MPI_Comm comm, int comm_keyval, void *attribute_val)
{
    int code = PMPI_Comm_set_attr(comm, comm_keyval, attribute_val);

    if (code || comm != MPI_COMM_SELF)
        return code;
    pthread_mutex_lock(&lock);
    struct attribute attribute = take_out(comm_keyval);
    if (ms_make_room(&attributes, &room, count, sizeof attribute))
        ms_error_forget();
    else
        attributes[count++] = attribute;
    pthread_mutex_unlock(&lock);
    return MPI_SUCCESS;
}

static bool is_attached(int keyval)
{
    void *value;
    int flag = 0;

    PMPI_Comm_get_attr(MPI_COMM_SELF, keyval, &value, &flag);
    return flag;
}

MS_EXPORT int MPI_Comm_free_keyval(int *comm_keyval)
{
    bool is_needed = false;

    pthread_mutex_lock(&lock);
    for (size_t i = 0; comm_keyval && i < count; i++)
        if (attributes[i].keyval == *comm_keyval)
            is_needed = attributes[i].is_freed = is_attached(*comm_keyval);
    if (comm_keyval && !is_needed)
        take_out(*comm_keyval);
    pthread_mutex_unlock(&lock);

    if (!is_needed)
        return PMPI_Comm_free_keyval(comm_keyval);
    *comm_keyval = MPI_KEYVAL_INVALID;
    return MPI_SUCCESS;
}

/* MPI 2 deprecated these names, and headers may refuse them. */
MS_EXPORT int ms_attr_put(MPI_Comm comm, int keyval, void *value) __asm__("MPI_Attr_put");
MS_EXPORT int ms_keyval_free(int *keyval) __asm__("MPI_Keyval_free");

int ms_attr_put(MPI_Comm comm, int keyval, void *value)
{
    return MPI_Comm_set_attr(comm, keyval, value);
}

int ms_keyval_free(int *keyval)
{
    return MPI_Comm_free_keyval(keyval);
}

/* A callback may set and free more, so this takes one at a time. */
static int let_go(bool deletes)
{
    int code = MPI_SUCCESS;

    for (pthread_mutex_lock(&lock); count; pthread_mutex_lock(&lock)) {
        struct attribute newest = attributes[--count];
        pthread_mutex_unlock(&lock);
        if (deletes && !code && is_attached(newest.keyval))
            code = PMPI_Comm_delete_attr(MPI_COMM_SELF, newest.keyval);
        if (newest.is_freed)
            PMPI_Comm_free_keyval(&newest.keyval);
    }
    free(attributes);
    attributes = NULL;
    pthread_mutex_unlock(&lock);
    return code;
}

int ms_callbacks_delete_self_attributes(void)
{
    return let_go(true);
}

void ms_callbacks_close(void)
{
    let_go(false);
}
