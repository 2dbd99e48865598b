/* Sends all calls of a function elsewhere, whoever has its address, by a jump at its start.
 * Failures are given as an errno. */
#ifndef MS_INTERPOSE_PATCH_H
#define MS_INTERPOSE_PATCH_H

#include "interpose/patch_code.h"

struct ms_patches {
    struct ms_patch *all;
    size_t count;
};

/* Makes room for so many. */
int ms_patches_open(size_t room, struct ms_patches *patches);

/* The address by which the function that is added next can still be called. */
uintptr_t ms_patches_next_trampoline(const struct ms_patches *patches);

/* The function must have MS_LONGEST_JUMP bytes. */
int ms_patches_add(struct ms_patches *patches, uintptr_t function, uintptr_t target);

/* Makes them all take effect, for good. Other threads may be calling the functions. */
int ms_patches_commit(const struct ms_patches *patches);

#endif
