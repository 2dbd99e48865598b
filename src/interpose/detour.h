/* Sends all calls of a function elsewhere, whoever has its address, by a jump at its start.
 * Failures are given as an errno. */
#ifndef MS_INTERPOSE_DETOUR_H
#define MS_INTERPOSE_DETOUR_H

#include "interpose/prologue.h"

struct ms_detours {
    struct ms_detour *all;
    size_t count;
};

/* Makes room for so many. */
int ms_detours_open(size_t room, struct ms_detours *detours);

/* The address by which the function that is added next can still be called. */
uintptr_t ms_detours_next_trampoline(const struct ms_detours *detours);

/* The function must have MS_LONGEST_JUMP bytes. */
int ms_detours_add(struct ms_detours *detours, uintptr_t function, uintptr_t target);

/* Makes them all take effect, for good. Other threads may be calling the functions. */
int ms_detours_commit(const struct ms_detours *detours);

#endif
