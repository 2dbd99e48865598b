/* The wrappers of the calls that register error handlers, and the attributes of MPI_COMM_SELF. */
#include "config.h"

#include "api/callbacks.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "util/export.h"
#include "util/memory.h"

/* ---- Error handlers ---- */

enum {
    HANDLERS = 32
};

static _Atomic(MPI_Comm_errhandler_function *) handlers[HANDLERS];

/* The MPI tells a handler nothing by which to find the program's function, so each has a relay of
 * its own. MPIs pass up to two more arguments. */
#define RELAY(index)                                                                               \
    static void relay_##index(MPI_Comm *comm, int *code, ...)                                      \
    {                                                                                              \
        va_list more;                                                                              \
        va_start(more, code);                                                                      \
        void *first = va_arg(more, void *);                                                        \
        void *second = va_arg(more, void *);                                                       \
        va_end(more);                                                                              \
        if (!ms_error_drop(*code))                                                                 \
            handlers[index](comm, code, first, second);                                            \
    }
#define NAME(index) relay_##index,
#define EACH_OF_EIGHT(X, eights)                                                                   \
    X(eights##0)                                                                                   \
    X(eights##1) X(eights##2) X(eights##3) X(eights##4) X(eights##5) X(eights##6) X(eights##7)
#define EACH(X) EACH_OF_EIGHT(X, 00) EACH_OF_EIGHT(X, 01) EACH_OF_EIGHT(X, 02) EACH_OF_EIGHT(X, 03)

EACH(RELAY)

static MPI_Comm_errhandler_function *relay_for(MPI_Comm_errhandler_function *function)
{
    static MPI_Comm_errhandler_function *const relays[HANDLERS] = {EACH(NAME)};

    for (int i = 0; i < HANDLERS && function; i++) {
        MPI_Comm_errhandler_function *known = NULL;
        if (atomic_compare_exchange_strong(&handlers[i], &known, function) || known == function)
            return relays[i];
    }
    return function;
}

MS_EXPORT int MPI_Comm_create_errhandler(MPI_Comm_errhandler_function *function,
                                         MPI_Errhandler *errhandler)
{
    return PMPI_Comm_create_errhandler(relay_for(function), errhandler);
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
