/* Every thread that makes progress in Open MPI calls all the functions that its components have
 * registered. Those of OMPIO and of partitioned communication walk lists that other threads change
 * without a lock. Our threads need neither, so we register stand-ins that skip them there. */
#include "config.h"

#include "interpose/opal_progress.h"

#include <string.h>

#include "dispatch/file.h"
#include "util/thread.h"

typedef int progress_fn(void);
typedef int registry_fn(progress_fn *progress);

static registry_fn *opal_register, *opal_unregister;
static progress_fn *_Atomic of_files;
static progress_fn **of_partitions; /* it has no name, and is the first member of its module */

static int progress_files(void)
{
    return ms_thread_is_ours && !ms_file_was_accessed ? 0 : of_files();
}

static int progress_partitions(void)
{
    return ms_thread_is_ours ? 0 : (*of_partitions)();
}

static progress_fn *stand_in_for(progress_fn *progress)
{
    if (progress == of_files)
        return progress_files;
    return of_partitions && progress == *of_partitions ? progress_partitions : progress;
}

static int register_progress(progress_fn *progress)
{
    return opal_register(stand_in_for(progress));
}

static int unregister_progress(progress_fn *progress)
{
    return opal_unregister(stand_in_for(progress));
}

static uintptr_t choose(const char *name, const void *entry, const void *arg)
{
    (void)entry, (void)arg;
    if (!strcmp(name, "opal_progress_register"))
        return (uintptr_t)register_progress;
    return strcmp(name, "opal_progress_unregister") ? 0 : (uintptr_t)unregister_progress;
}

static void note_definition(struct ms_symbol symbol)
{
    if (!strcmp(symbol.name, "opal_progress_register"))
        opal_register = (registry_fn *)symbol.address;
    else if (!strcmp(symbol.name, "opal_progress_unregister"))
        opal_unregister = (registry_fn *)symbol.address;
    else if (!strcmp(symbol.name, "mca_common_ompio_progress"))
        of_files = (progress_fn *)symbol.address;
    else if (!strcmp(symbol.name, "mca_part"))
        of_partitions = (progress_fn **)symbol.address;
}

int ms_opal_progress_redirect(const struct ms_object *object, bool is_mpi)
{
    for (size_t i = 0; i < object->symbol_count; i++) {
        struct ms_symbol symbol = ms_object_symbol(object, i);

        if (symbol.defined && (*symbol.name == 'o' || *symbol.name == 'm'))
            note_definition(symbol);
    }
    return is_mpi ? ms_object_rebind(object, choose, NULL) : 0;
}
