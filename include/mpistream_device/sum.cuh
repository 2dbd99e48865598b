/* The arithmetic on a thread's 16 bytes of a reduction. */
#ifndef MPISTREAM_DEVICE_SUM_CUH
#define MPISTREAM_DEVICE_SUM_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "reduce_ops.h"

template <class T, T Apply(int, T, T)>
MS_SHARED_CODE uint4 ms_apply_vector(int op, uint4 a, uint4 b)
{
    T x[16 / sizeof(T)], y[16 / sizeof(T)];

    memcpy(x, &a, 16);
    memcpy(y, &b, 16);
#pragma unroll
    for (unsigned k = 0; k < 16 / sizeof(T); k++)
        y[k] = Apply(op, x[k], y[k]);
    memcpy(&b, y, 16);
    return b;
}

MS_ASIDE uint4 ms_apply_dense(int type, int op, uint4 a, uint4 b)
{
    switch (type) {
#define MS_DENSE(enumerator, name)                                                                 \
    case enumerator:                                                                               \
        return ms_apply_vector<ms_##name, ms_apply_##name>(op, a, b);
        MS_DENSE_TYPES(MS_DENSE)
    }
    return b;
}

MS_SHARED_CODE uint4 ms_apply(int type, int op, uint4 a, uint4 b)
{
    if (op == MS_SUM && type == MS_F32)
        return ms_apply_vector<ms_f32, ms_apply_f32>(MS_SUM, a, b);
    if (MS_USUALLY(op == MS_SUM && type == MS_F64))
        return ms_apply_vector<ms_f64, ms_apply_f64>(MS_SUM, a, b);
    return ms_apply_dense(type, op, a, b);
}

/* How a thread keeps the sum of its 16 bytes. It starts with one operand, and takes the others. */
struct ms_as_is {
    uint4 sum;

    __device__ void start(uint4 value)
    {
        sum = value;
    }

    __device__ void take(int type, int op, uint4 value)
    {
        sum = ms_apply(type, op, value, sum);
    }

    __device__ uint4 result() const
    {
        return sum;
    }
};

template <class Half2> struct ms_in_floats {
    float2 sums[4];

    static __device__ float2 widen(uint4 value, int k)
    {
        Half2 pairs[4];

        memcpy(pairs, &value, 16);
        return {(float)pairs[k].x, (float)pairs[k].y};
    }

    __device__ void start(uint4 value)
    {
#pragma unroll
        for (int k = 0; k < 4; k++)
            sums[k] = widen(value, k);
    }

    __device__ void fold(int op, uint4 value)
    {
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const float2 wide = widen(value, k);
            sums[k] = {ms_apply_f32(op, wide.x, sums[k].x), ms_apply_f32(op, wide.y, sums[k].y)};
        }
    }

    __device__ void take(int, int op, uint4 value)
    {
        if (op == MS_SUM)
            fold(MS_SUM, value);
        else
            fold(op, value);
    }

    __device__ uint4 result() const
    {
        Half2 pairs[4];
        uint4 value;

#pragma unroll
        for (int k = 0; k < 4; k++)
            narrow(sums[k], &pairs[k]);
        memcpy(&value, pairs, 16);
        return value;
    }

    static __device__ void narrow(float2 value, __half2 *to)
    {
        *to = __float22half2_rn(value);
    }

    static __device__ void narrow(float2 value, __nv_bfloat162 *to)
    {
        *to = __float22bfloat162_rn(value);
    }
};

#endif
