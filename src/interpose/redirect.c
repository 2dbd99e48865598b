/* Rewrites imports so that calls run: program, bindings and profiler, our wrappers, the MPI.
 *
 * Fortran bindings and profilers call PMPI_ functions, which would take device buffers and our
 * requests straight to the MPI, so their imports of those are pointed at our wrappers. Where we are
 * loaded ahead of a profiler, the program's imports are pointed at the profiler. It thus sees what
 * it would see without us. Other code that calls a PMPI_ function gets the MPI's own.
 *
 * Some bindings look calls up in a handle of the MPI's library, so its MPI_ names are given our
 * addresses too. */
#include "config.h"

#include "interpose/redirect.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interpose/bindings.h"
#include "interpose/object.h"
#include "util/export.h"
#include "util/log.h"

struct wrapper {
    const char *name;
    uintptr_t ours;
    uintptr_t profiled;     /* the first profiler's function of this name, or 0 */
    uintptr_t bare;         /* the MPI's PMPI_ function */
    bool has_stub;          /* the address of that is a stub in the program, which leads to us */
    bool defined, imported; /* by the object last surveyed; it imports the PMPI_ name */
};

/* What an object's symbols say about it. */
struct survey {
    bool is_mpi, is_ours;
    bool wraps_c, wraps_fortran;
    bool calls_pmpi, calls_dlsym, calls_internals, converts_handles;
};

/* All of this is written within dl_iterate_phdr(), which admits one thread at a time. */
static struct wrapper *wrappers;
static size_t wrapper_count;
static bool has_profiler;
static bool is_overtaken; /* by a profiler that may bypass us */
static char blind_profiler[256];
static bool blind_is_program;
static unsigned long long loads_seen;

static atomic_bool is_constructed;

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

static const char *name_of(const struct ms_object *object)
{
    return *object->path ? object->path : "the program";
}

/* MPI_Init may never reach us, so this cannot wait for it. */
static _Noreturn void give_up(const struct ms_object *object, const char *why)
{
    ms_warn("cannot redirect the MPI calls of %s (%s), so they would get neither streams nor "
            "device buffers; remove that cause, or do without mpistream",
            name_of(object), why);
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

static void note_definition(const char *name, struct survey *survey)
{
    struct wrapper *wrapper = find(name);

    if (wrapper)
        survey->wraps_c = wrapper->defined = true;
    else if (starts_with(name, "mpi_"))
        survey->wraps_fortran = true;
    else if (!strcmp(name, "PMPI_Init"))
        survey->is_mpi = true;
}

static void note_import(const char *name, struct survey *survey)
{
    struct wrapper *wrapper = find_by_pmpi(name);

    if (wrapper)
        survey->calls_pmpi = wrapper->imported = true;
    else if (starts_with(name, "dlsym") || starts_with(name, "dlvsym"))
        survey->calls_dlsym = true;
    else if (starts_with(name, "MPII_") || starts_with(name, "ompi_attr_"))
        survey->calls_internals = true;
    else if (!strcmp(name, "PMPI_Comm_f2c"))
        survey->converts_handles = true;
}

static struct survey survey_of(const struct ms_object *object)
{
    const char *slash = strrchr(object->path, '/');
    const char *file = slash ? slash + 1 : object->path;
    struct survey survey = {.is_ours = ms_object_holds(object, &wrappers)};

    for (size_t i = 0; i < wrapper_count; i++)
        wrappers[i].defined = wrappers[i].imported = false;
    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        if (symbol.defined)
            note_definition(symbol.name, &survey);
        else
            note_import(symbol.name, &survey);
    }
    /* Open MPI's components. */
    if (starts_with(file, "mca_") || starts_with(file, "libmca_"))
        survey.is_mpi = true;
    return survey;
}

/* Whether the profiler just surveyed may reach the MPI by dlsym, past the GOT. */
static bool may_bypass(const struct survey *survey)
{
    for (size_t i = 0; i < wrapper_count && survey->calls_dlsym; i++) {
        const struct wrapper *wrapper = &wrappers[i];
        bool is_served =
            wrapper->imported || (wrapper == find("MPI_Init") && find("MPI_Init_thread")->imported);
        if (wrapper->defined && !is_served)
            return true;
    }
    return false;
}

static void note_addresses(const struct ms_object *object, bool is_profiler, bool is_mpi)
{
    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);
        struct wrapper *wrapper = find(symbol.name);

        if (wrapper && symbol.defined && is_profiler && !wrapper->profiled)
            wrapper->profiled = symbol.address;
        if ((wrapper = find_by_pmpi(symbol.name)) && symbol.defined && is_mpi)
            wrapper->bare = symbol.address;
        else if (wrapper && !symbol.defined && symbol.address)
            wrapper->has_stub = true;
    }
}

static uintptr_t choose_first(const char *name, const void *entry, const void *arg)
{
    const struct wrapper *wrapper = find(name);

    (void)entry, (void)arg;
    if (!wrapper || strstr(name, "_support")) /* we ask the MPI that ourselves */
        return 0;
    return wrapper->profiled && !blind_is_program ? wrapper->profiled : wrapper->ours;
}

/* Objects come in the order of the loader's search. What follows the MPI wraps nothing. */
static int find_profilers(struct dl_phdr_info *info, size_t size, void *passed_us)
{
    struct ms_object object = ms_object_of(info);
    struct survey survey = survey_of(&object);
    bool is_program = !*object.path;
    bool is_the_mpi = survey.is_mpi && strstr(object.path, "/libmpi");

    (void)size;
    if (survey.is_ours) {
        *(bool *)passed_us = true;
        return 0;
    }
    if (is_program && survey.is_mpi && survey.wraps_c)
        give_up(&object, "its MPI is linked statically");

    bool is_blind = survey.wraps_c && !is_the_mpi && may_bypass(&survey);
    /* The program's calls of its own functions have no GOT entries. */
    bool is_profiler =
        survey.wraps_c && !survey.is_mpi && (is_blind ? is_program : survey.calls_pmpi);

    if (is_profiler || is_the_mpi || is_program)
        note_addresses(&object, is_profiler, is_the_mpi);
    if (is_blind && !*blind_profiler) {
        snprintf(blind_profiler, sizeof blind_profiler, "%s", name_of(&object));
        blind_is_program = is_program;
    }
    has_profiler = has_profiler || is_profiler;
    is_overtaken = is_overtaken || (is_blind && !*(bool *)passed_us);

    int code =
        is_the_mpi && *(bool *)passed_us ? ms_object_redefine(&object, choose_first, NULL) : 0;
    if (code)
        give_up(&object, strerror(code));
    return is_the_mpi;
}

struct policy {
    bool moves_mpi, moves_pmpi, is_binding;
};

static uintptr_t choose_above(const char *name, const void *entry, const void *arg)
{
    const struct policy *policy = arg;
    const struct wrapper *wrapper = find(name);
    uintptr_t special = policy->is_binding ? ms_binding_replacement(name, entry) : 0;

    if (special)
        return special;
    if (wrapper && policy->moves_mpi)
        return wrapper->profiled ? wrapper->profiled : wrapper->ours;
    wrapper = policy->moves_pmpi ? find_by_pmpi(name) : NULL;
    return wrapper ? wrapper->ours : 0;
}

static uintptr_t choose_below(const char *name, const void *entry, const void *arg)
{
    const struct wrapper *wrapper = find_by_pmpi(name);

    (void)entry, (void)arg;
    return wrapper && wrapper->has_stub ? wrapper->bare : 0;
}

static struct policy policy_for(const struct ms_object *object, const struct survey *survey)
{
    bool exports_mpi = survey->wraps_c || survey->wraps_fortran;
    /* Bindings that are linked into the program export nothing. */
    bool is_binding =
        survey->calls_internals || (!*object->path && survey->converts_handles && !exports_mpi);
    bool is_layer = is_binding || (exports_mpi && survey->calls_pmpi);

    return (struct policy){.moves_mpi = is_layer || has_profiler || is_overtaken,
                           /* A profiler may spread over several libraries. */
                           .moves_pmpi = is_layer || has_profiler,
                           .is_binding = is_binding};
}

enum ms_standing ms_redirect_standing(const struct ms_object *object)
{
    struct survey survey = survey_of(object);
    struct policy policy = policy_for(object, &survey);

    if (survey.is_mpi || survey.is_ours || (policy.is_binding && *object->path))
        return MS_STANDS_BELOW;
    if (blind_is_program && !*object->path)
        return MS_STANDS_BLIND;
    return policy.moves_pmpi ? MS_STANDS_REDIRECTED : MS_STANDS_ABOVE;
}

bool ms_redirect_wraps(const char *name)
{
    return find(name);
}

static void redirect_object(const struct ms_object *object)
{
    struct survey survey = survey_of(object);
    struct policy policy = policy_for(object, &survey);
    int code = 0;

    if (survey.is_mpi || survey.is_ours)
        code = ms_object_rebind(object, choose_below, NULL);
    else if (policy.moves_mpi)
        code = ms_object_rebind(object, choose_above, &policy);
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
            dl_iterate_phdr(find_profilers, &(bool){false});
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

void ms_redirect_warn(void)
{
    if (!*blind_profiler || ms_world_rank > 0)
        return;
    if (blind_is_program)
        ms_warn("the program wraps MPI calls itself; those that it passes to PMPI_ functions found "
                "by dlsym get neither streams nor device buffers");
    else
        ms_warn("%s may reach the MPI by dlsym, past mpistream, so it is not shown the calls that "
                "mpistream wraps; a profiler has to link to the PMPI_ functions",
                blind_profiler);
}

__attribute__((constructor)) static void on_load(void)
{
    ms_redirect();
    is_constructed = true;
}

/* The start-up code of every shared object calls the function of this name, if there is one, ahead
 * of its constructors. So we see bindings that are loaded after MPI_Init, without wrapping dlopen,
 * which would lose the caller's search path. A program built for gprof has its own. */
MS_EXPORT void ms_on_other_load(void) __asm__("__gmon_start__");

void ms_on_other_load(void)
{
    if (is_constructed)
        ms_redirect();
}
