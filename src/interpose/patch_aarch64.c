/* Moves the instructions with which compilers begin a function. A trampoline may be anywhere, so
 * relative addresses become absolute. x17 is free when a function begins. */
#include "config.h"

#include "interpose/patch_code.h"

#ifdef __aarch64__

enum {
    LDR_LITERAL = 0x58000040, /* of the word 8 bytes on */
    BRANCH = 0x14000000,
    X17 = 17
};

static void emit(struct ms_code *code, uint32_t instruction)
{
    ms_code_append(code, &instruction, sizeof instruction);
}

static void emit_far_jump(struct ms_code *code, uintptr_t to)
{
    emit(code, LDR_LITERAL | X17);
    emit(code, 0xd61f0000 | X17 << 5); /* br */
    ms_code_append(code, &to, sizeof to);
}

static void move_adrp(const uint32_t *at, struct ms_code *code)
{
    int32_t pages = (int32_t)(*at << 8) >> 13 << 2 | (int32_t)(*at >> 29 & 3);
    uintptr_t address = ((uintptr_t)at & ~(uintptr_t)0xfff) + (uintptr_t)pages * 0x1000;

    emit(code, LDR_LITERAL | (*at & 31));
    emit(code, BRANCH | 3);
    ms_code_append(code, &address, sizeof address);
}

static bool move_one(const uint32_t *at, struct ms_code *code)
{
    bool is_hint = (*at & 0xfffff01f) == 0xd503201f;
    bool is_branch = (*at & 0x1c000000) == BRANCH && !is_hint;
    bool is_literal = (*at & 0x3b000000) == 0x18000000;
    bool is_adr = (*at & 0x9f000000) == 0x10000000;
    bool is_adrp = (*at & 0x9f000000) == 0x90000000;

    if (is_adrp)
        move_adrp(at, code);
    else
        emit(code, *at);
    return !is_branch && !is_literal && !is_adr;
}

bool ms_patch_assemble(uint8_t *function, uintptr_t target, struct ms_patch *patch)
{
    patch->site = function;
    emit(&patch->spin, BRANCH);
    emit_far_jump(&patch->jump, target);

    for (size_t i = 0; i < patch->jump.size; i += sizeof(uint32_t))
        if (!move_one((const uint32_t *)(function + i), &patch->trampoline))
            return false;
    emit_far_jump(&patch->trampoline, (uintptr_t)function + patch->jump.size);
    return true;
}

#endif
