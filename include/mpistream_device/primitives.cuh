/* The primitives on a GPU. */
#ifndef MPISTREAM_DEVICE_PRIMITIVES_CUH
#define MPISTREAM_DEVICE_PRIMITIVES_CUH

#include "sum.cuh"

MS_SHARED_CODE uint64_t ms_peek(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.volatile.global.u64 %0, [%1];" : "=l"(value) : "l"(word));
    return value;
}

MS_SHARED_CODE void ms_poke(uint64_t *word, uint64_t value)
{
    asm volatile("st.volatile.global.u64 [%0], %1;" : : "l"(word), "l"(value));
}

MS_SHARED_CODE void ms_peek_two(const void *words, uint64_t *first, uint64_t *second)
{
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(*first), "=l"(*second)
                 : "l"(words));
}

MS_SHARED_CODE void ms_poke_two(void *words, uint64_t first, uint64_t second)
{
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(words), "l"(first), "l"(second));
}

MS_SHARED_CODE bool ms_replace(uint64_t *word, uint64_t old, uint64_t value)
{
    return atomicCAS((unsigned long long *)word, old, value) == old;
}

/* ---- Vectors ---- */

MS_SHARED_CODE ms_vector ms_as_vector(uint4 value)
{
    return {{value.x, value.y, value.z, value.w}};
}

MS_SHARED_CODE uint4 ms_as_uint4(ms_vector vector)
{
    return {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
}

MS_ASIDE uint4 ms_read_odd_bytes(uint64_t at, unsigned bytes)
{
    ms_vector vector = {};

#pragma unroll
    for (unsigned k = 0; k < MS_VECTOR_BYTES; k++)
        if (k < bytes)
            vector.words[k / 4] |= (uint32_t)__ldcv((const unsigned char *)at + k) << k % 4 * 8;
    return ms_as_uint4(vector);
}

MS_ASIDE void ms_write_odd_bytes(uint64_t at, unsigned bytes, uint4 value)
{
    const ms_vector vector = ms_as_vector(value);

#pragma unroll
    for (unsigned k = 0; k < MS_VECTOR_BYTES; k++)
        if (k < bytes)
            __stwb((unsigned char *)at + k, (unsigned char)(vector.words[k / 4] >> k % 4 * 8));
}

/* These two have predicates, and no branches. A load waits for any earlier one into its registers,
 * so the two kinds have their own. */
MS_SHARED_CODE ms_vector ms_read_words(uint64_t at, int bytes)
{
    uint4 whole = {}, words = {};

    asm volatile("{ .reg .pred v, p;\n"
                 "setp.ge.s32 v, %9, 16; setp.eq.and.u32 v, %10, 0, v;\n"
                 "@v ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%8];\n"
                 "setp.gt.and.s32 p, %9, 0, !v; @p ld.volatile.global.u32 %4, [%8];\n"
                 "setp.gt.and.s32 p, %9, 4, !v; @p ld.volatile.global.u32 %5, [%8 + 4];\n"
                 "setp.gt.and.s32 p, %9, 8, !v; @p ld.volatile.global.u32 %6, [%8 + 8];\n"
                 "setp.gt.and.s32 p, %9, 12, !v; @p ld.volatile.global.u32 %7, [%8 + 12]; }"
                 : "+r"(whole.x), "+r"(whole.y), "+r"(whole.z), "+r"(whole.w), "+r"(words.x),
                   "+r"(words.y), "+r"(words.z), "+r"(words.w)
                 : "l"(at), "r"(bytes), "r"((uint32_t)at % MS_VECTOR_BYTES));
    return {{whole.x | words.x, whole.y | words.y, whole.z | words.z, whole.w | words.w}};
}

MS_SHARED_CODE void ms_write_words(uint64_t at, int bytes, ms_vector vector)
{
    asm volatile("{ .reg .pred v, p;\n"
                 "setp.ge.s32 v, %5, 16; setp.eq.and.u32 v, %6, 0, v;\n"
                 "@v st.global.v4.u32 [%4], {%0, %1, %2, %3};\n"
                 "setp.gt.and.s32 p, %5, 0, !v; @p st.global.u32 [%4], %0;\n"
                 "setp.gt.and.s32 p, %5, 4, !v; @p st.global.u32 [%4 + 4], %1;\n"
                 "setp.gt.and.s32 p, %5, 8, !v; @p st.global.u32 [%4 + 8], %2;\n"
                 "setp.gt.and.s32 p, %5, 12, !v; @p st.global.u32 [%4 + 12], %3; }"
                 :
                 : "r"(vector.words[0]), "r"(vector.words[1]), "r"(vector.words[2]),
                   "r"(vector.words[3]), "l"(at), "r"(bytes), "r"((uint32_t)at % MS_VECTOR_BYTES));
}

MS_SHARED_CODE ms_vector ms_read_bytes(uint64_t at, unsigned bytes)
{
    ms_vector vector = {};

    if (bytes == MS_VECTOR_BYTES && at % MS_VECTOR_BYTES == 0)
        return ms_as_vector(__ldcv((const uint4 *)at));
    if ((at | bytes) % 4)
        return ms_as_vector(ms_read_odd_bytes(at, bytes));
#pragma unroll
    for (unsigned k = 0; k < MS_VECTOR_CELLS; k++)
        if (4 * k < bytes)
            vector.words[k] = __ldcv((const uint32_t *)at + k);
    return vector;
}

MS_SHARED_CODE void ms_write_bytes(uint64_t at, unsigned bytes, ms_vector vector)
{
    if (bytes == MS_VECTOR_BYTES && at % MS_VECTOR_BYTES == 0) {
        __stwb((uint4 *)at, ms_as_uint4(vector));
    } else if ((at | bytes) % 4) {
        ms_write_odd_bytes(at, bytes, ms_as_uint4(vector));
    } else {
#pragma unroll
        for (unsigned k = 0; k < MS_VECTOR_CELLS; k++)
            if (4 * k < bytes)
                __stwb((uint32_t *)at + k, vector.words[k]);
    }
}

/* Of so many operands, and at most most. */
template <class Sum>
MS_SHARED_CODE uint4 ms_fold_as(const ms_vector *operands, unsigned count, unsigned most, int type,
                                int op)
{
    Sum sum;

    sum.start(ms_as_uint4(operands[0]));
#pragma unroll
    for (unsigned k = 1; k < most; k++)
        if (k < count)
            sum.take(type, op, ms_as_uint4(operands[k]));
    return sum.result();
}

/* A lone operand is copied: widening it would lose a NaN's bits. */
MS_ASIDE uint4 ms_fold_any(const ms_vector *operands, unsigned count, int type, int op)
{
    if (type == MS_F16 && count > 1)
        return ms_fold_as<ms_in_floats<__half2>>(operands, count, count, type, op);
    if (type == MS_BF16 && count > 1)
        return ms_fold_as<ms_in_floats<__nv_bfloat162>>(operands, count, count, type, op);
    return ms_fold_as<ms_as_is>(operands, count, count, type, op);
}

MS_SHARED_CODE ms_vector ms_fold(int type, int op, const ms_vector *operands, unsigned count)
{
    return ms_as_vector(ms_fold_any(operands, count, type, op));
}

MS_SHARED_CODE ms_vector ms_fold_in(int type, int op, ms_vector operand, ms_vector sum)
{
    return ms_as_vector(ms_apply(type, op, ms_as_uint4(operand), ms_as_uint4(sum)));
}

/* ---- Order ---- */

MS_SHARED_CODE void ms_fence(bool beyond_device)
{
    if (beyond_device)
        __threadfence_system();
    else
        __threadfence();
}

MS_SHARED_CODE void ms_pause(bool)
{
}

/* For 8,192 ticks, which is longer than a poll of host memory. */
MS_SHARED_CODE bool ms_clock_strikes(void)
{
    return (uint32_t)clock() / 8192 % 256 == 0;
}

MS_SHARED_CODE ms_tile ms_whole_block(void)
{
    return {(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x,
            blockDim.x * blockDim.y * blockDim.z};
}

MS_SHARED_CODE void ms_sync(void)
{
    __syncthreads();
}

MS_SHARED_CODE bool ms_any(bool claim)
{
    return __syncthreads_or(claim);
}

#endif
