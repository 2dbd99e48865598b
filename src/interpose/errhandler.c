/* The MPI tells a handler nothing by which to find the program's function, so each has a relay of
 * its own. */
#include "config.h"

#include "interpose/errhandler.h"

#include <pthread.h>
#include <stdint.h>

#include "interpose/callback.h"
#include "util/memory.h"

enum {
    HANDLERS = 512
};

/* MPIs pass up to two arguments after the code. */
typedef void relay(void *handle, int *code, void *first, void *second);

struct handler {
    void (*function)(void *handle, int *code, ...);
    size_t handle_bytes;
    atomic_bool is_cxx;
};

struct deferred_error {
    struct ms_callback deferred;
    const struct handler *handler;
    uint64_t handle;
    int code;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct handler handlers[HANDLERS];
static _Thread_local struct handler *latest;

static void run_deferred(struct ms_callback *deferred)
{
    struct deferred_error error = *(struct deferred_error *)deferred;

    free(deferred); /* the handler may not return */
    error.handler->function(&error.handle, &error.code, NULL);
}

static __attribute__((noinline)) void handle_error(void *handle, int *code, void *first,
                                                   void *second, const struct handler *handler)
{
    struct deferred_error *error = NULL;

    if (ms_error_drop(*code))
        return;
    if (ms_callback_is_locked() && !handler->is_cxx)
        error = ms_malloc(sizeof *error);
    if (!error) {
        handler->function(handle, code, first, second);
        return;
    }
    *error = (struct deferred_error){{.run = run_deferred}, handler, .code = *code};
    memcpy(&error->handle, handle, handler->handle_bytes);
    ms_callback_defer(&error->deferred);
}

#define RELAY(index)                                                                               \
    static void relay_##index(void *handle, int *code, void *first, void *second)                  \
    {                                                                                              \
        handle_error(handle, code, first, second, &handlers[index]);                               \
    }
#define NAME(index) relay_##index,

/* These append each octal digit to n. */
#define EACH_OF_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_OF_32(X, n, a, b, c, d)                                                               \
    EACH_OF_8(X, n##a) EACH_OF_8(X, n##b) EACH_OF_8(X, n##c) EACH_OF_8(X, n##d)
#define EACH_OF_64(X, n) EACH_OF_32(X, n, 0, 1, 2, 3) EACH_OF_32(X, n, 4, 5, 6, 7)
#define EACH_OF_256(X, a, b, c, d)                                                                 \
    EACH_OF_64(X, a) EACH_OF_64(X, b) EACH_OF_64(X, c) EACH_OF_64(X, d)
#define EACH(X) EACH_OF_256(X, 00, 01, 02, 03) EACH_OF_256(X, 04, 05, 06, 07)

EACH(RELAY)

static relay *const relays[HANDLERS] = {EACH(NAME)};

static bool is_taken_by_other(const struct handler *handler, const struct handler *wanted)
{
    return handler->function &&
           (handler->function != wanted->function || handler->handle_bytes != wanted->handle_bytes);
}

int ms_errhandler_relay(ms_errhandler_function **function, size_t handle_bytes)
{
    struct handler wanted = {(__typeof__(wanted.function))*function, .handle_bytes = handle_bytes};
    int index = 0;

    if (!*function) /* the MPI refuses that */
        return MPI_SUCCESS;
    ms_callback_prepare();
    pthread_mutex_lock(&lock);
    while (index < HANDLERS && is_taken_by_other(&handlers[index], &wanted))
        index++;
    if (index < HANDLERS && !handlers[index].function)
        handlers[index] = wanted;
    pthread_mutex_unlock(&lock);

    if (index == HANDLERS)
        return ms_fail(MPI_ERR_OTHER,
                       "a process can have only %d different functions as error "
                       "handlers; let several handlers share one",
                       HANDLERS);
    latest = &handlers[index];
    *function = (ms_errhandler_function *)relays[index];
    return MPI_SUCCESS;
}

void ms_errhandler_note_cxx(void)
{
    if (latest)
        latest->is_cxx = true;
}
