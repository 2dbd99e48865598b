/* Reductions of half precision on the host. They compute in float, as reduce.cuh does. */
#include "config.h"

#include <string.h>

#include <mpistream_device/reduce_ops.h>

#include "device/cpu.h"
#include "util/list.h"

enum {
    LANES = 64, /* a fixed count, which compilers turn into vector instructions */
    REBIAS = (127 - 15) << 23,
    INFINITE = 0x7f800000,
    NOT_A_NUMBER = 0x7fff /* as CUDA's conversions give it */
};

static inline float float_of(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Without a branch. */
static inline uint32_t either(bool condition, uint32_t then, uint32_t otherwise)
{
    return otherwise ^ (-(uint32_t)condition & (then ^ otherwise));
}

static inline float widen_float16(uint32_t half)
{
    uint32_t magnitude = half & 0x7fff;
    uint32_t bits = either(magnitude < 0x400, bits_of((float)(int32_t)magnitude * 0x1p-24F),
                           (magnitude << 13) + REBIAS);

    return float_of((half & 0x8000) << 16 | bits | either(magnitude >= 0x7c00, INFINITE, 0));
}

/* To nearest, ties to even. Adding 0.5 rounds a subnormal number to a multiple of 2^-24. */
static inline uint16_t narrow_float16(float value)
{
    uint32_t magnitude = bits_of(value) & 0x7fffffff;
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t normal = (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = either(magnitude < bits_of(0x1p-14F), subnormal, normal);

    half = either(magnitude >= bits_of(0x1p16F), 0x7c00, half) | (bits_of(value) >> 16 & 0x8000);
    return (uint16_t)either(magnitude > INFINITE, NOT_A_NUMBER, half);
}

static inline uint16_t narrow_bfloat16(float value)
{
    uint32_t bits = bits_of(value);

    return (uint16_t)either((bits & 0x7fffffff) > INFINITE, NOT_A_NUMBER,
                            (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static void widen(int type, const uint16_t *restrict halves, float *restrict values)
{
    if (type == MS_F16)
        for (int i = 0; i < LANES; i++)
            values[i] = widen_float16(halves[i]);
    else
        for (int i = 0; i < LANES; i++)
            values[i] = float_of((uint32_t)halves[i] << 16);
}

static void narrow(int type, const float *restrict values, uint16_t *restrict halves)
{
    if (type == MS_F16)
        for (int i = 0; i < LANES; i++)
            halves[i] = narrow_float16(values[i]);
    else
        for (int i = 0; i < LANES; i++)
            halves[i] = narrow_bfloat16(values[i]);
}

static void fold(int op, const float *restrict values, float *restrict sums)
{
    if (op == MS_SUM)
        for (int i = 0; i < LANES; i++)
            sums[i] += values[i];
    else if (op == MS_PROD)
        for (int i = 0; i < LANES; i++)
            sums[i] *= values[i];
    else if (op == MS_MINIMUM)
        for (int i = 0; i < LANES; i++)
            sums[i] = ms_apply_f32(MS_MINIMUM, values[i], sums[i]);
    else
        for (int i = 0; i < LANES; i++)
            sums[i] = ms_apply_f32(MS_MAXIMUM, values[i], sums[i]);
}

/* A lone operand is its own result, with the bits of its NaNs. */
void ms_cpu_reduce_halves(const struct ms_reduction *reduction, char *const *at)
{
    const int type = reduction->type, sources = reduction->sources, mode = reduction->mode;
    const size_t length = reduction->count * sizeof(uint16_t);
    char *const *targets = at + sources;
    uint16_t operand[LANES] = {0};
    uint16_t result[LANES];
    float sums[LANES] = {0};
    float values[LANES];

    for (size_t offset = 0; offset < length; offset += sizeof operand) {
        size_t bytes = MS_MIN(length - offset, sizeof operand);

        for (int s = 0; s < sources; s++) {
            memcpy(operand, at[mode == MS_REDUCE_ALL ? sources - 1 - s : s] + offset, bytes);
            widen(type, operand, s ? values : sums);
            if (s && mode == MS_REDUCE_EXSCAN)
                memcpy(targets[s] + offset, result, bytes);
            if (s)
                fold(reduction->op, values, sums);
            if (!s)
                memcpy(result, operand, sizeof operand);
            else if (mode != MS_REDUCE_ALL || s == sources - 1)
                narrow(type, sums, result);
            if (mode == MS_REDUCE_SCAN)
                memcpy(targets[s] + offset, result, bytes);
        }
        for (int t = 0; t < reduction->targets && mode == MS_REDUCE_ALL; t++)
            memcpy(targets[t] + offset, result, bytes);
    }
}
