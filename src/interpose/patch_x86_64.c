/* Moves the instructions with which compilers begin a function. A trampoline may be anywhere, so
 * relative addresses become absolute. rax and r11 are free when a function begins. */
#include "config.h"

#include "interpose/patch_code.h"

#ifdef __x86_64__

#define EMIT(code, ...)                                                                            \
    ms_code_append(code, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

enum {
    REX = 0x40,
    REX_B = 0x41,
    REX_W = 0x48,
    PUSH = 0x50,
    POP = 0x58,
    JCC_SHORT = 0x70,
    NOP = 0x90,
    MOV_IMMEDIATE = 0xb8,
    ESCAPE = 0x0f,
    JCC_NEAR = 0x0f80,
    FAR_JUMP_BYTES = 14
};

static void emit_far_jump(struct ms_code *code, const uint8_t *to)
{
    EMIT(code, 0xff, 0x25, 0, 0, 0, 0); /* jmp *0(%rip) */
    ms_code_append(code, &to, sizeof to);
}

static int32_t displacement(const uint8_t *at)
{
    int32_t value;

    memcpy(&value, at, sizeof value);
    return value;
}

/* Each of these moves one instruction, and gives the next. */

static const uint8_t *copy(const uint8_t *start, const uint8_t *next, struct ms_code *code)
{
    ms_code_append(code, start, (size_t)(next - start));
    return next;
}

/* The opposite condition skips a far jump. */
static const uint8_t *move_branch(unsigned opcode, const uint8_t *next, int32_t distance,
                                  struct ms_code *code)
{
    EMIT(code, JCC_SHORT | ((opcode & 0xf) ^ 1), FAR_JUMP_BYTES);
    emit_far_jump(code, next + distance);
    return next;
}

static const uint8_t *move_operands(const uint8_t *start, const uint8_t *modrm, size_t immediate,
                                    struct ms_code *code)
{
    unsigned mod = *modrm >> 6;
    bool has_sib = mod != 3 && (*modrm & 7) == 4;
    bool has_no_base = mod == 0 && (modrm[has_sib] & 7) == 5;
    size_t offset = mod == 2 || has_no_base ? 4 : mod == 1;
    const uint8_t *next = modrm + 1 + has_sib + offset + immediate;

    if (has_sib || !has_no_base)
        return copy(start, next, code);

    /* It is relative to rip, and now goes through r11. */
    const uint8_t *address = next + displacement(modrm + 1);
    bool has_rex = (*start & 0xf0) == REX;
    EMIT(code, REX_W | REX_B, MOV_IMMEDIATE + 3);
    ms_code_append(code, &address, sizeof address);
    EMIT(code, (has_rex ? *start : 0) | REX_B);
    copy(start + has_rex, modrm, code);
    EMIT(code, (*modrm & 0x38) | 3);
    return copy(next - immediate, next, code);
}

/* Arithmetic, test, mov, lea and movz, without an immediate operand. */
static bool has_two_operands(unsigned opcode)
{
    return (opcode < 0x40 && !(opcode & 4)) || opcode == 0x85 || opcode == 0x89 || opcode == 0x8b ||
           opcode == 0x8d || opcode == 0x0fb6 || opcode == 0x0fb7;
}

static const uint8_t *move_one(const uint8_t *start, struct ms_code *code)
{
    static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
    const uint8_t *at = start + ((*start & 0xf0) == REX);
    unsigned opcode = *at++;

    if (opcode == ESCAPE)
        opcode = ESCAPE << 8 | *at++;
    if (!memcmp(start, endbr64, sizeof endbr64))
        return start + sizeof endbr64;
    if (opcode == NOP || (opcode & ~7U) == PUSH)
        return copy(start, at, code);
    if ((opcode & ~7U) == MOV_IMMEDIATE)
        return copy(start, at + ((*start & 0xf8) == REX_W ? 8 : 4), code);
    if ((opcode & ~0xfU) == JCC_SHORT)
        return move_branch(opcode, at + 1, (int8_t)*at, code);
    if ((opcode & ~0xfU) == JCC_NEAR)
        return move_branch(opcode, at + 4, displacement(at), code);
    if (opcode == 0x81 || opcode == 0x83) /* arithmetic with an immediate operand */
        return move_operands(start, at, opcode == 0x81 ? 4 : 1, code);
    return has_two_operands(opcode) ? move_operands(start, at, 0, code) : NULL;
}

bool ms_patch_assemble(uint8_t *function, uintptr_t target, struct ms_patch *patch)
{
    /* A push of one byte has no room for the spin. It stays, and is undone. */
    bool keeps_push = (*function & ~7) == PUSH;
    const uint8_t *rest = function;

    patch->site = function + keeps_push;
    EMIT(&patch->spin, 0xeb, 0xfe);
    if (keeps_push)
        EMIT(&patch->jump, POP | (*function & 7));
    EMIT(&patch->jump, REX_W, MOV_IMMEDIATE);
    ms_code_append(&patch->jump, &target, sizeof target);
    EMIT(&patch->jump, 0xff, 0xe0); /* jmp *%rax */

    while (rest && rest < patch->site + patch->jump.size)
        rest = move_one(rest, &patch->trampoline);
    emit_far_jump(&patch->trampoline, rest);
    return rest;
}

#endif
