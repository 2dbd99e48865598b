/* Reads the imports of everything but the MPI, its bindings and ourselves. */
#include "config.h"

#include "interpose/needs.h"

#include <stdio.h>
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
    DIRECT_WINDOWS = 32 /* by a hint, or by device memory */
};

/* Fortran's names are in lower case. */
static const struct {
    const char *prefix;
    enum use use;
} signs[] = {{"MPI_Init", STARTS_MPI},       {"MPI_", CALLS_MPI},
             {"MPIX_Stream_", STREAMS},      {"MPIX_Comm_get_stream", STREAMS},
             {"dlopen", LOADS_CODE},         {"dlmopen", LOADS_CODE},
             {"dlsym", LOADS_CODE},          {"dlvsym", LOADS_CODE},
             {"MPI_Win_", WINDOWS},          {"MPI_Info_set", DIRECT_WINDOWS},
             {"cudaMalloc", DIRECT_WINDOWS}, {"cuMemAlloc", DIRECT_WINDOWS}};

/* The wrapped calls that carry no data, and make or end nothing that we keep track of. */
static const char *const harmless[] = {"PMPI_Barrier",
                                       "PMPI_Ibarrier",
                                       "PMPI_Init",
                                       "PMPI_Init_thread",
                                       "PMPI_Finalize",
                                       "PMPI_Query_thread",
                                       "PMPI_Error_string",
                                       "PMPI_Comm_set_errhandler",
                                       "PMPI_Comm_create_errhandler",
                                       "PMPI_Comm_set_attr",
                                       "PMPI_Comm_set_info",
                                       "PMPI_Comm_create_from_group",
                                       "PMPI_Intercomm_create_from_groups",
                                       "PMPI_Comm_free_keyval",
                                       "PMPI_Attr_put",
                                       "PMPI_Keyval_free"};

struct search {
    unsigned uses;
    struct ms_needs *needs;
};

static unsigned uses_of(const char *name)
{
    unsigned uses = 0;

    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (!strncasecmp(name, signs[i].prefix, strlen(signs[i].prefix)))
            uses |= signs[i].use;
    return uses;
}

static bool passes_us(const char *name)
{
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        if (!strcmp(name, harmless[i]))
            return false;
    return ms_redirect_wraps(name + 1);
}

static int read_imports(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct ms_object object = ms_object_of(info);
    enum ms_standing standing = ms_redirect_standing(&object);
    const char *name = *object.path ? object.path : "the program";
    struct search *search = arg;
    unsigned uses = 0;

    (void)size;
    for (size_t i = 0; i < object.symbol_count && standing != MS_STANDS_BELOW; i++) {
        struct ms_symbol symbol = ms_object_symbol(&object, i);
        if (symbol.defined)
            continue;
        uses |= uses_of(symbol.name);
        if (*symbol.name == 'P' && standing != MS_STANDS_REDIRECTED && passes_us(symbol.name))
            snprintf(search->needs->wire_format, sizeof search->needs->wire_format,
                     "%s calls %s, which passes the library", name, symbol.name);
    }
    if (standing == MS_STANDS_BLIND)
        snprintf(search->needs->wire_format, sizeof search->needs->wire_format,
                 "the program wraps MPI calls, and may pass the library");
    if (*object.path && !(uses & CALLS_MPI)) /* many system libraries load code of their own */
        uses &= ~(unsigned)LOADS_CODE;
    search->uses |= uses;
    return 0;
}

void ms_needs_find(struct ms_needs *needs)
{
    struct search search = {.needs = needs};

    *needs = (struct ms_needs){0};
    dl_iterate_phdr(read_imports, &search);
    if (search.uses & STREAMS)
        needs->threads = "the program uses streams";
    else if (search.uses & LOADS_CODE || !(search.uses & STARTS_MPI))
        needs->threads = "the program loads code as it runs, which may use streams";
    needs->streams = needs->threads;
    if (!needs->streams && search.uses & WINDOWS && search.uses & DIRECT_WINDOWS)
        needs->threads = "the program may make direct windows";
}
