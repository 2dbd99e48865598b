/* Reads the imports of everything but the MPI, its bindings and ourselves. */
#include "config.h"

#include "interpose/needs.h"

#include <mpi.h>
#include <string.h>
#include <strings.h>

#include "interpose/object.h"
#include "interpose/redirect.h"

enum use {
    STARTS_MPI = 1,
    CALLS_MPI = 2,
    STREAMS = 4,
    LOADS_CODE = 8,
    WINDOWS = 16,
    NONBLOCKING_REDUCTIONS = 32,
    DEVICE_MEMORY = 64 /* or a hint, which may ask for guarded memory or a direct window */
};

/* Fortran's names are in lower case. */
static const struct {
    const char *prefix;
    enum use use;
} signs[] = {
    {"MPI_Init", STARTS_MPI},
    {"MPI_", CALLS_MPI},
    {"MPIX_Stream_", STREAMS},
    {"MPIX_Comm_get_stream", STREAMS},
    {"MPIX_Start_progress_thread", STREAMS},
    {"dlopen", LOADS_CODE},
    {"dlmopen", LOADS_CODE},
    {"dlsym", LOADS_CODE},
    {"dlvsym", LOADS_CODE},
    {"MPI_Win_", WINDOWS},
    {"MPI_Iallreduce", NONBLOCKING_REDUCTIONS},
    {"MPI_Ireduce", NONBLOCKING_REDUCTIONS},
    {"MPI_Iscan", NONBLOCKING_REDUCTIONS},
    {"MPI_Iexscan", NONBLOCKING_REDUCTIONS},
    {"MPI_Info_set", DEVICE_MEMORY},
    {"cudaMalloc", DEVICE_MEMORY},
    {"cuMemAlloc", DEVICE_MEMORY},
};

static unsigned uses_of(const char *name)
{
    unsigned uses = 0;

    if (!strncasecmp(name, "PMPI", strlen("PMPI")))
        name++;
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (!strncasecmp(name, signs[i].prefix, strlen(signs[i].prefix)))
            uses |= signs[i].use;
    return uses;
}

static int read_imports(struct dl_phdr_info *info, size_t size, void *all_uses)
{
    struct ms_object object = ms_object_of(info);
    unsigned uses = 0;

    (void)size;
    if (!ms_redirect_is_programs(&object))
        return 0;
    for (size_t i = 0; i < object.symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(&object, i);
        if (!symbol.defined)
            uses |= uses_of(symbol.name);
    }
    if (*object.path && !(uses & CALLS_MPI)) /* many system libraries load code of their own */
        uses &= ~(unsigned)LOADS_CODE;
    *(unsigned *)all_uses |= uses;
    return 0;
}

/* Where its other one-sided components cannot serve a window, Open MPI 4 needs pt2pt, which refuses
 * MPI_THREAD_MULTIPLE. */
static bool threads_break_windows(void)
{
#ifdef OPEN_MPI
    return OMPI_MAJOR_VERSION < 5;
#else
    return false;
#endif
}

static const char *why_threads(unsigned uses)
{
    if (uses & STREAMS)
        return "the program uses streams";
    if (uses & WINDOWS && threads_break_windows())
        return NULL;
    if (uses & LOADS_CODE || !(uses & STARTS_MPI))
        return "the program loads code as it runs, which may use streams";
    if (uses & DEVICE_MEMORY && uses & WINDOWS)
        return "the program may make direct windows";
    if (uses & DEVICE_MEMORY && uses & NONBLOCKING_REDUCTIONS)
        return "the program may make nonblocking reductions of device memory";
    return NULL;
}

struct ms_needs ms_needs_find(void)
{
    unsigned uses = 0;

    dl_iterate_phdr(read_imports, &uses);
    return (struct ms_needs){.streams = uses & STREAMS,
                             .may_load_streams = uses & LOADS_CODE || !(uses & STARTS_MPI),
                             .threads = why_threads(uses)};
}
