/* Makes up for what the MPIs' bindings assume about windows, requests and callbacks, or leave out.
 */
#include "config.h"

#include "interpose/bindings.h"

#include <mpistream.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "dispatch/attributes.h"
#include "interpose/errhandler.h"
#include "interpose/grequest.h"
#include "request/request.h"

#define REPLACE(name, function)                                                                    \
    {                                                                                              \
        name, (void (*)(void))(function)                                                           \
    }

/* The bindings read attributes through an internal function, and so would get the base and size of
 * the window that the MPI knows. Fortran takes by value what C takes by pointer. */
static void correct_attribute(MPI_Win win, int keyval, MPI_Aint *value)
{
    void *found;
    int flag = 0;

    if (MPI_Win_get_attr(win, keyval, &found, &flag) || !flag)
        return;
    if (keyval == MPI_WIN_BASE)
        *value = (MPI_Aint)found;
    else
        *value = keyval == MPI_WIN_SIZE ? *(MPI_Aint *)found : *(int *)found;
}

static bool is_predefined(int keyval)
{
    return keyval == MPI_WIN_BASE || keyval == MPI_WIN_SIZE || keyval == MPI_WIN_DISP_UNIT ||
           keyval == MPI_WIN_CREATE_FLAVOR || keyval == MPI_WIN_MODEL;
}

#ifdef OPEN_MPI
int ompi_attr_get_aint(void *table, int keyval, MPI_Aint *value, int *flag) __attribute__((weak));

/* That function is not told the window, but the binding has just converted it. */
static _Thread_local MPI_Win last_window;

static MPI_Win convert_window(MPI_Fint win)
{
    return last_window = PMPI_Win_f2c(win);
}

static int get_attribute(void *table, int keyval, MPI_Aint *value, int *flag)
{
    MPI_Win win = last_window;

    last_window = NULL;
    int code = ompi_attr_get_aint(table, keyval, value, flag);
    if (!code && *flag && win && is_predefined(keyval))
        correct_attribute(win, keyval, value);
    return code;
}
#else
int MPII_Win_get_attr(MPI_Win win, int keyval, void *value, int *flag, int language)
    __attribute__((weak));

/* Fortran's predefined keys are one above those of C. */
static int get_attribute(MPI_Win win, int keyval, void *value, int *flag, int language)
{
    int code = MPII_Win_get_attr(win, keyval, value, flag, language);

    if (!code && *flag && is_predefined(keyval - 1))
        correct_attribute(win, keyval - 1, value);
    return code;
}

int MPII_Comm_set_attr(MPI_Comm comm, int keyval, void *value, int language) __attribute__((weak));

static int set_attribute(MPI_Comm comm, int keyval, void *value, int language)
{
    int code = MPII_Comm_set_attr(comm, keyval, value, language);

    if (!code)
        ms_attributes_add(comm, keyval);
    return code;
}

/* By these two, a binding says how to call the callbacks that it has just registered. */
void MPII_Grequest_set_lang_f77(MPI_Request request) __attribute__((weak));
void MPII_Errhandler_set_cxx(MPI_Errhandler errhandler, void (*call)(void)) __attribute__((weak));

static void note_fortran(MPI_Request request)
{
    if (!ms_grequest_note_fortran())
        MPII_Grequest_set_lang_f77(request);
}

static void note_cxx(MPI_Errhandler errhandler, void (*call)(void))
{
    ms_errhandler_note_cxx();
    MPII_Errhandler_set_cxx(errhandler, call);
}
#endif

#ifdef MS_HAVE_DECOYS
/* Open MPI 5's bindings take the request of such a collective for one of its own, and store their
 * temporary arrays in it, past the end of a generalized request. So they get a decoy, which is only
 * ever converted. With every word 1 it reads as complete, and they free the arrays at once. */
static _Thread_local struct {
    uintptr_t words[128];
    MPI_Request real;
} decoy;

int ms_binding_decoy(int code, MPI_Request *request)
{
    if (code || !ms_request_find(*request))
        return code;
    for (size_t i = 0; i < sizeof decoy.words / sizeof *decoy.words; i++)
        decoy.words[i] = 1;
    decoy.real = *request;
    *request = (MPI_Request)decoy.words;
    return MPI_SUCCESS;
}

static MPI_Fint convert_request(MPI_Request request)
{
    return PMPI_Request_c2f(request == (MPI_Request)decoy.words ? decoy.real : request);
}
#endif

/* MPICH's bindings of MPIX_Allreduce_enqueue pass the variable that stands for MPI_IN_PLACE as a
 * buffer. Their imports tell where it is: directly for mpi_f08, and otherwise through a pointer. */
static _Atomic(void *const *) in_place_pointer;
static _Atomic(void *) in_place_f08;

static void note_in_place(const char *name, const void *slot)
{
    if (!strcmp(name, "MPIR_F_MPI_IN_PLACE"))
        in_place_pointer = *(void *const *)slot;
    else if (!strcmp(name, "MPIR_F08_MPI_IN_PLACE"))
        in_place_f08 = *(void *const *)slot;
}

static const void *source_of(const void *buf)
{
    void *const *pointer = in_place_pointer;

    return buf && (buf == in_place_f08 || (pointer && buf == *pointer)) ? MPI_IN_PLACE : buf;
}

static int allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype,
                     MPI_Op op, MPI_Comm comm)
{
    return MPIX_Allreduce_enqueue(source_of(sendbuf), recvbuf, count, datatype, op, comm);
}

static int allreduce_c(const void *sendbuf, void *recvbuf, MPI_Count count, MPI_Datatype datatype,
                       MPI_Op op, MPI_Comm comm)
{
    return MPIX_Allreduce_enqueue_c(source_of(sendbuf), recvbuf, count, datatype, op, comm);
}

static const struct ms_replacement replacements[] = {
    REPLACE("MPIX_Allreduce_enqueue", allreduce),
    REPLACE("MPIX_Allreduce_enqueue_c", allreduce_c),
#ifdef OPEN_MPI
    REPLACE("PMPI_Win_f2c", convert_window),
    REPLACE("ompi_attr_get_aint", get_attribute),
#else
    REPLACE("MPII_Win_get_attr", get_attribute),
    REPLACE("MPII_Comm_set_attr", set_attribute),
    REPLACE("MPII_Grequest_set_lang_f77", note_fortran),
    REPLACE("MPII_Errhandler_set_cxx", note_cxx),
#endif
#ifdef MS_HAVE_DECOYS
    REPLACE("PMPI_Request_c2f", convert_request),
#endif
    {0}};

static uintptr_t look_up(const struct ms_replacement *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return (uintptr_t)table->function;
}

uintptr_t ms_binding_replacement(const char *name, const void *slot)
{
    note_in_place(name, slot);
#ifdef MS_HAVE_DECOYS
    uintptr_t decoyed = look_up(ms_decoyed_calls, name);
    if (decoyed)
        return decoyed;
#endif
    return look_up(replacements, name);
}
