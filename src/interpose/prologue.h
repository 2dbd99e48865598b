/* The machine code of a detour, which each kind of processor has a file for. */
#ifndef MS_INTERPOSE_PROLOGUE_H
#define MS_INTERPOSE_PROLOGUE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    MS_LONGEST_JUMP = 16
};

struct ms_code {
    uint8_t bytes[160];
    size_t size;
};

static inline void ms_code_append(struct ms_code *code, const void *bytes, size_t size)
{
    memcpy(code->bytes + code->size, bytes, size);
    code->size += size;
}

struct ms_detour {
    struct ms_code trampoline; /* the prologue, and a jump to the rest of the function */
    struct ms_code jump;       /* to the target, which takes the prologue's place */
    struct ms_code spin;       /* a jump to itself, within the one instruction at the site */
    uint8_t *site;             /* of those two */
};

/* Fills a zeroed detour. False if the prologue has an instruction that cannot be moved. */
bool ms_prologue_move(uint8_t *function, uintptr_t target, struct ms_detour *detour);

#endif
