/* Puts the wrappers of device/cuda_wrappers.c between the program and the CUDA driver.
 *
 * They get the place of the driver's functions in its symbol table, for dlsym and for all that is
 * loaded later, and in the imports that have been resolved. Code that ran before we were loaded may
 * keep such addresses in its variables, as the CUDA runtime does. */
#include "config.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device/cuda.h"
#include "interpose/object.h"
#include "util/log.h"

struct pass {
    const void *in_driver;
    bool has_been_used;
};

static uintptr_t define(const char *name, const void *entry, const void *arg)
{
    const struct ms_object *driver = arg;

    return ms_cuda_wrap(name, driver->info->dlpi_addr + ((const Elf64_Sym *)entry)->st_value);
}

static uintptr_t replace(const char *name, const void *entry, const void *arg)
{
    (void)name, (void)arg;
    return ms_cuda_wrapper_of(*(const uintptr_t *)entry);
}

static void check(const struct ms_object *object, int code)
{
    if (!code)
        return;
    ms_warn("cannot redirect the CUDA calls of %s (%s), so MPI calls would miss its copies; remove "
            "that cause, or do without mpistream",
            *object->path ? object->path : "the program", strerror(code));
    _exit(EXIT_FAILURE);
}

static int redefine_in_driver(struct dl_phdr_info *info, size_t size, void *arg)
{
    struct ms_object object = ms_object_of(info);
    const struct pass *pass = arg;

    (void)size;
    if (ms_object_holds(&object, pass->in_driver))
        check(&object, ms_object_redefine(&object, define, &object));
    return 0;
}

static int rebind_in_others(struct dl_phdr_info *info, size_t size, void *arg)
{
    static char in_ours;
    struct ms_object object = ms_object_of(info);
    const struct pass *pass = arg;

    (void)size;
    if (ms_object_holds(&object, pass->in_driver) || ms_object_holds(&object, &in_ours))
        return 0;
    check(&object, ms_object_rebind(&object, replace, NULL));
    if (pass->has_been_used)
        check(&object, ms_object_rewrite(&object, replace, NULL));
    return 0;
}

__attribute__((constructor)) static void wrap_driver(void)
{
    struct pass pass = {.in_driver = ms_cuda_load_driver()};

    if (!pass.in_driver)
        return;
    pass.has_been_used = ms_cuda_is_initialized() || !ms_object_came_with_program();
    dl_iterate_phdr(redefine_in_driver, &pass);
    dl_iterate_phdr(rebind_in_others, &pass);
    if (ms_cuda_is_initialized())
        ms_cuda_note_earlier_memops();
}
