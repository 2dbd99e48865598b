/* Puts the wrappers of device/cuda_wrappers.c between the program and the CUDA driver.
 *
 * They get the place of the driver's functions in its symbol table, for dlsym and for all that is
 * loaded later, and in the imports that have been resolved. But code that had the driver before we
 * came may keep those addresses anywhere. Only then do the functions themselves get patches, which
 * takes a system that lets us write code, and prologues that we can move. */
#include "config.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device/cuda.h"
#include "interpose/object.h"
#include "interpose/patch.h"
#include "util/log.h"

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

static void check(const struct ms_object *object, int code, const char *remedy)
{
    if (!code)
        return;
    ms_warn("cannot redirect the CUDA calls of %s (%s), so MPI calls would miss its copies; %s",
            *object->path ? object->path : "the program", strerror(code), remedy);
    _exit(EXIT_FAILURE);
}

static const char early_remedy[] = "remove that cause, or do without mpistream";

static int redefine_in_driver(struct dl_phdr_info *info, size_t size, void *in_driver)
{
    struct ms_object object = ms_object_of(info);

    (void)size;
    if (ms_object_holds(&object, in_driver))
        check(&object, ms_object_redefine(&object, define, &object), early_remedy);
    return 0;
}

static int rebind_in_others(struct dl_phdr_info *info, size_t size, void *in_driver)
{
    static char in_ours;
    struct ms_object object = ms_object_of(info);

    (void)size;
    if (!ms_object_holds(&object, in_driver) && !ms_object_holds(&object, &in_ours))
        check(&object, ms_object_rebind(&object, replace, NULL), early_remedy);
    return 0;
}

/* A function that is too short for a jump belongs to the toolkit's stub, and does nothing. */
static int add_patch(struct ms_symbol symbol, struct ms_patches *patches)
{
    if (!symbol.defined || symbol.size < MS_LONGEST_JUMP)
        return 0;

    uintptr_t wrapper = ms_cuda_wrap(symbol.name, ms_patches_next_trampoline(patches));
    return wrapper ? ms_patches_add(patches, symbol.address, wrapper) : 0;
}

static int patch_in_driver(struct dl_phdr_info *info, size_t size, void *in_driver)
{
    struct ms_object object = ms_object_of(info);
    struct ms_patches patches;

    (void)size;
    if (!ms_object_holds(&object, in_driver))
        return 0;

    int code = ms_patches_open(object.symbol_count, &patches);
    for (size_t i = 0; i < object.symbol_count && !code; i++)
        code = add_patch(ms_object_symbol(&object, i), &patches);
    check(&object, code ? code : ms_patches_commit(&patches),
          "load mpistream before CUDA: import it first, or use mpistream-run");
    return 1;
}

__attribute__((constructor)) static void wrap_driver(void)
{
    bool was_loaded = dlopen(MS_CUDA_DRIVER, RTLD_LAZY | RTLD_NOLOAD);
    void *in_driver = ms_cuda_load_driver();

    if (!in_driver)
        return;
    if (was_loaded && (ms_cuda_is_initialized() || !ms_object_came_with_program())) {
        dl_iterate_phdr(patch_in_driver, in_driver);
        ms_cuda_note_earlier_memops();
    } else {
        dl_iterate_phdr(redefine_in_driver, in_driver);
        dl_iterate_phdr(rebind_in_others, in_driver);
    }
}
