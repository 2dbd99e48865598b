/* Makes calls run: program, bindings and profilers, our wrappers, the MPI.
 *
 * A call that went past a wrapper would take device buffers and our requests straight to the MPI.
 * So in the MPI's symbol table, both names of each wrapped call get our address, and the loader
 * gives that to dlsym and to all that it loads later. Imports that it has resolved already are
 * rewritten. Those of the MPI, its components and this library get the MPI's own functions.
 *
 * Where we are loaded ahead of a profiler, our MPI_ names get the profiler's addresses in the same
 * way. It thus sees what it would see without us. */
#include "config.h"

#include "interpose/redirect.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interpose/barriers.h"
#include "interpose/bindings.h"
#include "interpose/object.h"
#include "interpose/opal_progress.h"
#include "util/export.h"
#include "util/log.h"

struct wrapper {
    const char *name;
    uintptr_t ours;
    uintptr_t bare; /* the MPI's PMPI_ function */
    /* The function of this name in the first profiler ahead of us, and behind us, or 0. */
    uintptr_t ahead, behind;
    uintptr_t profiled_pmpi; /* likewise in the first one that defines the PMPI_ name too */
};

/* What an object's symbols say about it. */
struct symbols {
    bool is_mpi, is_ours;
    bool wraps_c, wraps_fortran;
    bool calls_pmpi, calls_internals, converts_handles;
};

/* All of this is written within dl_iterate_phdr(), which admits one thread at a time. */
static struct wrapper *wrappers;
static size_t wrapper_count;
static const void *mpi_symbols; /* tells the MPI's C library from its components */
static bool has_profiler;
static bool is_behind_mpi; /* we came by dlopen, and the program's MPI_ calls are the MPI's */
static unsigned long long loads_seen;

/* These carry no data. A program calls them to start the MPI alone, to learn its real thread level
 * or to meet other ranks without waiting for a stream. */
static const struct {
    const char *name;
    void (*stand_in)(void); /* NULL for the MPI's own function */
} left_to_mpi[] = {{"MPI_Init", NULL},
                   {"MPI_Init_thread", NULL},
                   {"MPI_Query_thread", NULL},
                   {"MPI_Barrier", (void (*)(void))ms_pmpi_barrier},
                   {"MPI_Ibarrier", (void (*)(void))ms_pmpi_ibarrier}};

MS_EXPORT void ms_on_other_load(void) __asm__("__gmon_start__");

static bool starts_with(const char *text, const char *prefix)
{
    return *text == *prefix && !strncmp(text, prefix, strlen(prefix));
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct wrapper *)a)->name, ((const struct wrapper *)b)->name);
}

static struct wrapper *find(const char *name)
{
    if (!starts_with(name, "MPI"))
        return NULL;
    return bsearch(&(struct wrapper){.name = name}, wrappers, wrapper_count, sizeof *wrappers,
                   by_name);
}

static struct wrapper *find_by_pmpi(const char *name)
{
    return *name == 'P' ? find(name + 1) : NULL;
}

/* What the program gets for a PMPI_ name, or 0 for the MPI's own function. */
static uintptr_t pmpi_of(const struct wrapper *wrapper)
{
    for (size_t i = 0; i < sizeof left_to_mpi / sizeof *left_to_mpi && !has_profiler; i++)
        if (!strcmp(wrapper->name, left_to_mpi[i].name))
            return (uintptr_t)left_to_mpi[i].stand_in;
    return wrapper->ours;
}

/* MPI_Init may never reach us, so this cannot wait for it. */
static _Noreturn void give_up(const struct ms_object *object, const char *why)
{
    ms_warn("cannot redirect the MPI calls of %s (%s), so they would get neither streams nor "
            "device buffers; remove that cause, or do without mpistream",
            *object->path ? object->path : "the program", why);
    _exit(EXIT_FAILURE);
}

static int list_wrappers(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct ms_object object = ms_object_of(info);

    (void)size, (void)arg;
    if (!ms_object_holds(&object, &wrappers))
        return 0;
    if (!(wrappers = calloc(object.symbol_count + 1, sizeof *wrappers)))
        give_up(&object, "no host memory");
    for (size_t i = 0; i < object.symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(&object, i);
        if (symbol.defined && starts_with(symbol.name, "MPI"))
            wrappers[wrapper_count++] =
                (struct wrapper){.name = symbol.name, .ours = symbol.address};
    }
    qsort(wrappers, wrapper_count, sizeof *wrappers, by_name);
    return 1;
}

static void note_definition(const char *name, struct symbols *symbols)
{
    if (find(name) || find_by_pmpi(name))
        symbols->wraps_c = true;
    if (starts_with(name, "mpi_"))
        symbols->wraps_fortran = true;
    if (!strcmp(name, "PMPI_Init"))
        symbols->is_mpi = true;
}

static void note_import(const char *name, struct symbols *symbols)
{
    if (find_by_pmpi(name))
        symbols->calls_pmpi = true;
    else if (starts_with(name, "MPII_") || starts_with(name, "ompi_attr_"))
        symbols->calls_internals = true;
    else if (!strcmp(name, "PMPI_Comm_f2c"))
        symbols->converts_handles = true;
}

static struct symbols symbols_of(const struct ms_object *object)
{
    const char *slash = strrchr(object->path, '/');
    const char *file = slash ? slash + 1 : object->path;
    struct symbols symbols = {.is_ours = ms_object_holds(object, &wrappers)};

    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        if (symbol.defined)
            note_definition(symbol.name, &symbols);
        else
            note_import(symbol.name, &symbols);
    }
    /* A profiler may define PMPI_Init too. */
    if (*file && !starts_with(file, "libmpi"))
        symbols.is_mpi = false;
    /* Open MPI's components. */
    if (starts_with(file, "mca_") || starts_with(file, "libmca_"))
        symbols.is_mpi = true;
    return symbols;
}

static void note_mpi(const struct ms_object *object)
{
    mpi_symbols = object->symbols;
    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        struct wrapper *wrapper = symbol.defined ? find_by_pmpi(symbol.name) : NULL;

        if (wrapper)
            wrapper->bare = symbol.address;
    }
}

static void note_first(uintptr_t *first, uintptr_t address)
{
    if (!*first)
        *first = address;
}

static void note_profiler(const struct ms_object *object, bool is_behind)
{
    has_profiler = true;
    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        struct wrapper *wrapper;

        if (symbol.defined && (wrapper = find(symbol.name)))
            note_first(is_behind ? &wrapper->behind : &wrapper->ahead, symbol.address);
        if (symbol.defined && (wrapper = find_by_pmpi(symbol.name)))
            note_first(&wrapper->profiled_pmpi, symbol.address);
    }
}

/* Objects come in the order of the loader's search. What follows the MPI wraps nothing. */
static int find_layers(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct ms_object object = ms_object_of(info);
    struct symbols symbols = symbols_of(&object);
    bool *passed_us = arg;

    (void)size;
    if (symbols.is_ours) {
        *passed_us = true;
    } else if (symbols.is_mpi && symbols.wraps_c && !*object.path) {
        give_up(&object, "its MPI is linked statically");
    } else if (symbols.is_mpi && symbols.wraps_c) {
        note_mpi(&object);
        is_behind_mpi = !*passed_us;
    } else if (symbols.wraps_c) {
        note_profiler(&object, *passed_us);
    }
    return mpi_symbols != NULL;
}

/* ---- Symbol tables ---- */

static uintptr_t define_in_mpi(const char *name, const void *entry, const void *arg)
{
    const struct wrapper *wrapper = *name == 'P' ? find_by_pmpi(name) : find(name);

    (void)entry, (void)arg;
    if (!wrapper || strstr(name, "_support")) /* we ask the MPI that ourselves */
        return 0;
    return *name == 'P' ? pmpi_of(wrapper) : wrapper->ours;
}

static uintptr_t define_in_ours(const char *name, const void *entry, const void *arg)
{
    const struct wrapper *wrapper = find(name);

    (void)entry, (void)arg;
    return wrapper ? wrapper->behind : 0;
}

/* A program built for gprof has such a function too. It still calls that itself. */
static uintptr_t define_in_program(const char *name, const void *entry, const void *arg)
{
    (void)entry, (void)arg;
    return strcmp(name, "__gmon_start__") ? 0 : (uintptr_t)ms_on_other_load;
}

static int redefine(const struct ms_object *object, const struct symbols *symbols)
{
    if (mpi_symbols && object->symbols == mpi_symbols)
        return ms_object_redefine(object, define_in_mpi, NULL);
    if (symbols->is_ours)
        return ms_object_redefine(object, define_in_ours, NULL);
    return *object->path ? 0 : ms_object_redefine(object, define_in_program, NULL);
}

/* ---- Imports ---- */

struct policy {
    bool is_binding;
    bool is_layer; /* its PMPI_ calls stand for the program's MPI_ calls */
    bool moves_mpi;
};

static uintptr_t first_of(const struct wrapper *wrapper)
{
    if (wrapper->ahead)
        return wrapper->ahead;
    return wrapper->behind ? wrapper->behind : wrapper->ours;
}

static uintptr_t import_above(const char *name, const void *entry, const void *arg)
{
    const struct policy *policy = arg;
    const struct wrapper *wrapper = find(name);
    uintptr_t special = policy->is_binding ? ms_binding_replacement(name, entry) : 0;

    if (special)
        return special;
    if (wrapper)
        return policy->moves_mpi ? first_of(wrapper) : 0;
    wrapper = find_by_pmpi(name);
    if (!wrapper || wrapper->profiled_pmpi)
        return wrapper ? wrapper->profiled_pmpi : 0;
    return policy->is_layer ? wrapper->ours : pmpi_of(wrapper);
}

/* ROMIO makes some of its calls by their MPI_ names. */
static uintptr_t import_below(const char *name, const void *entry, const void *arg)
{
    const struct symbols *symbols = arg;
    const struct wrapper *wrapper = find_by_pmpi(name);

    (void)entry;
    if (!wrapper && symbols->is_mpi)
        wrapper = find(name);
    return wrapper ? wrapper->bare : 0;
}

static struct policy policy_for(const struct ms_object *object, const struct symbols *symbols)
{
    bool exports_mpi = symbols->wraps_c || symbols->wraps_fortran;
    /* Bindings that are linked into the program export nothing. */
    bool is_binding =
        symbols->calls_internals || (!*object->path && symbols->converts_handles && !exports_mpi);
    bool is_layer = is_binding || (exports_mpi && symbols->calls_pmpi);

    return (struct policy){.is_binding = is_binding,
                           .is_layer = is_layer,
                           .moves_mpi = is_layer || has_profiler || is_behind_mpi};
}

static int rebind(const struct ms_object *object, const struct symbols *symbols)
{
    struct policy policy = policy_for(object, symbols);

    if (symbols->is_mpi || symbols->is_ours)
        return ms_object_rebind(object, import_below, symbols);
    if (policy.moves_mpi || symbols->calls_pmpi)
        return ms_object_rebind(object, import_above, &policy);
    return 0;
}

/* ---- Passes over the loaded objects ---- */

static void redirect_object(const struct ms_object *object)
{
    struct symbols symbols = symbols_of(object);

    int code = rebind(object, &symbols);
    code = code ? code : redefine(object, &symbols);
    code = code ? code : ms_opal_progress_redirect(object, symbols.is_mpi);
    if (code)
        give_up(object, strerror(code));
}

struct pass {
    unsigned long long loads;
    size_t left, fresh; /* objects yet to be visited, and how many at the end are new */
    bool started, stale;
};

static int count_objects(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct pass *pass = arg;

    (void)size;
    pass->loads = info->dlpi_adds + info->dlpi_subs;
    pass->left++;
    return 0;
}

static int redirect_fresh(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct pass *pass = arg;

    (void)size;
    if (!pass->started) {
        pass->started = true;
        pass->stale = pass->loads != info->dlpi_adds + info->dlpi_subs;
        if (pass->stale)
            return 1;
        if (!wrappers) {
            dl_iterate_phdr(list_wrappers, NULL);
            dl_iterate_phdr(find_layers, &(bool){false});
        }
        pass->fresh = info->dlpi_adds - loads_seen;
        loads_seen = info->dlpi_adds;
    }
    if (pass->left-- <= pass->fresh) {
        struct ms_object object = ms_object_of(info);
        redirect_object(&object);
    }
    return !pass->fresh;
}

void ms_redirect(void)
{
    struct pass pass;
    Dl_info unused;

    do {
        pass = (struct pass){0};
        dl_iterate_phdr(count_objects, &pass);
        /* Another thread's dlopen lists an object before it fills the GOT. This waits for it. */
        dladdr(&wrappers, &unused);
        dl_iterate_phdr(redirect_fresh, &pass);
    } while (pass.stale);
}

struct choice {
    ms_chooser *choose;
    const void *arg;
};

static int rebind_mpi(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct ms_object object = ms_object_of(info);
    const struct choice *choice = arg;

    (void)size;
    if (object.symbols != mpi_symbols)
        return 0;

    int code = ms_object_rebind(&object, choice->choose, choice->arg);
    if (code)
        give_up(&object, strerror(code));
    return 1;
}

void ms_redirect_mpi_imports(ms_chooser *choose, const void *arg)
{
    dl_iterate_phdr(rebind_mpi, &(struct choice){choose, arg});
}

bool ms_redirect_is_programs(const struct ms_object *object)
{
    struct symbols symbols = symbols_of(object);

    return !symbols.is_mpi && !symbols.is_ours &&
           !(policy_for(object, &symbols).is_binding && *object->path);
}

/* The MPI's own function for an MPI_ name that we wrap, or NULL. The benchmark and the tests
 * compare the library with it. */
MS_EXPORT void *mpistream_bare(const char *name);

void *mpistream_bare(const char *name)
{
    const struct wrapper *wrapper = find(name);

    return wrapper ? (void *)wrapper->bare : NULL;
}

/* The start-up code of every shared object calls the function of this name, if there is one, ahead
 * of its constructors. So we act before a constructor can call dlsym, and see the bindings and
 * components that are loaded later without wrapping dlopen, which would lose the caller's search
 * path. */
void ms_on_other_load(void)
{
    ms_redirect();
}

/* In a program built for gprof, the first of those calls goes to the program, and comes here. */
MS_EXPORT void ms_on_gprof_start(unsigned long low, unsigned long high) __asm__("__monstartup");

void ms_on_gprof_start(unsigned long low, unsigned long high)
{
    ms_redirect();
    (__extension__(__typeof__(&ms_on_gprof_start)) dlsym(RTLD_NEXT, "__monstartup"))(low, high);
}

__attribute__((constructor)) static void on_load(void)
{
    ms_redirect();
}
