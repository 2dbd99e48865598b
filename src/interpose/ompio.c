/* Every thread that makes progress in Open MPI walks OMPIO's list of requests, which file calls
 * change without a lock. So we register that walk in its place, and leave it to the threads that
 * would make it without us. */
#include "config.h"

#include "interpose/ompio.h"

#include <dlfcn.h>
#include <string.h>

#include "dispatch/file.h"
#include "util/thread.h"

typedef int progress_fn(void);

__attribute__((weak)) int opal_progress_register(progress_fn *progress);
__attribute__((weak)) int opal_progress_unregister(progress_fn *progress);

static progress_fn *_Atomic ompio_progress;

static int progress_files(void)
{
    return ms_thread_is_ours && !ms_file_was_accessed ? 0 : ompio_progress();
}

static progress_fn *stand_in_for(progress_fn *progress)
{
    Dl_info symbol;

    if (!dladdr(__extension__(void *) progress, &symbol) || !symbol.dli_sname ||
        strcmp(symbol.dli_sname, "mca_common_ompio_progress") != 0)
        return progress;
    ompio_progress = progress;
    return progress_files;
}

static int register_progress(progress_fn *progress)
{
    return opal_progress_register(stand_in_for(progress));
}

static int unregister_progress(progress_fn *progress)
{
    return opal_progress_unregister(progress == ompio_progress ? progress_files : progress);
}

uintptr_t ms_ompio_replacement(const char *name)
{
    if (!opal_progress_register)
        return 0;
    if (!strcmp(name, "opal_progress_register"))
        return (uintptr_t)register_progress;
    return strcmp(name, "opal_progress_unregister") ? 0 : (uintptr_t)unregister_progress;
}
