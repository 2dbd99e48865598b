/* The machine code of a patch, which each kind of processor has a file for. */
#ifndef MS_INTERPOSE_PATCH_CODE_H
#define MS_INTERPOSE_PATCH_CODE_H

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

struct ms_patch {
    struct ms_code trampoline; /* the prologue, and a jump to the rest of the function */
    struct ms_code jump;       /* to the target, which takes the prologue's place */
    struct ms_code spin;       /* a jump to itself, within the one instruction at the site */
    uint8_t *site;             /* of those two */
};

/* Fills a zeroed patch. False if the prologue has an instruction that cannot be moved. */
bool ms_patch_assemble(uint8_t *function, uintptr_t target, struct ms_patch *patch);

#endif
