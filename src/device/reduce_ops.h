/* The arithmetic of MPI's predefined operations, shared by the kernels and the cpu back end. */
#ifndef MS_DEVICE_REDUCE_OPS_H
#define MS_DEVICE_REDUCE_OPS_H

#include <stdint.h>

#include "datatype/locate.h"
#include "device/batch.h"

/* Signed sums and products go through the unsigned type W, in which they wrap. */
#define MS_DEFINE_INTEGER(name, T, W)                                                              \
    typedef T ms_##name;                                                                           \
    MS_SHARED_CODE T ms_apply_##name(int op, T a, T b)                                             \
    {                                                                                              \
        switch (op) {                                                                              \
        case MS_SUM:                                                                               \
            return (T)((W)a + (W)b);                                                               \
        case MS_PROD:                                                                              \
            return (T)((W)a * (W)b);                                                               \
        case MS_MINIMUM:                                                                           \
            return a < b ? a : b;                                                                  \
        case MS_MAXIMUM:                                                                           \
            return a > b ? a : b;                                                                  \
        case MS_LAND:                                                                              \
            return (T)(a && b);                                                                    \
        case MS_LOR:                                                                               \
            return (T)(a || b);                                                                    \
        case MS_LXOR:                                                                              \
            return (T)(!a != !b);                                                                  \
        case MS_BAND:                                                                              \
            return (T)(a & b);                                                                     \
        case MS_BOR:                                                                               \
            return (T)(a | b);                                                                     \
        default:                                                                                   \
            return (T)(a ^ b);                                                                     \
        }                                                                                          \
    }

#define MS_DEFINE_REAL(name, T)                                                                    \
    typedef T ms_##name;                                                                           \
    MS_SHARED_CODE T ms_apply_##name(int op, T a, T b)                                             \
    {                                                                                              \
        if (op == MS_SUM)                                                                          \
            return a + b;                                                                          \
        if (op == MS_PROD)                                                                         \
            return a * b;                                                                          \
        return (op == MS_MINIMUM ? a < b : a > b) ? a : b;                                         \
    }

#define MS_DEFINE_COMPLEX(name, T)                                                                 \
    typedef struct {                                                                               \
        T re, im;                                                                                  \
    } ms_##name;                                                                                   \
    MS_SHARED_CODE ms_##name ms_apply_##name(int op, ms_##name a, ms_##name b)                     \
    {                                                                                              \
        ms_##name sum = {a.re + b.re, a.im + b.im};                                                \
        ms_##name product = {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};                \
        return op == MS_SUM ? sum : product;                                                       \
    }

#define MS_DEFINE_PAIR(name, T)                                                                    \
    typedef struct {                                                                               \
        T value;                                                                                   \
        int32_t index;                                                                             \
    } ms_##name;                                                                                   \
    MS_SHARED_CODE ms_##name ms_apply_##name(int op, ms_##name a, ms_##name b)                     \
    {                                                                                              \
        if (a.value == b.value)                                                                    \
            return a.index < b.index ? a : b;                                                      \
        return (op == MS_MINLOC ? a.value < b.value : a.value > b.value) ? a : b;                  \
    }

MS_DEFINE_INTEGER(i8, int8_t, uint32_t)
MS_DEFINE_INTEGER(u8, uint8_t, uint32_t)
MS_DEFINE_INTEGER(i16, int16_t, uint32_t)
MS_DEFINE_INTEGER(u16, uint16_t, uint32_t)
MS_DEFINE_INTEGER(i32, int32_t, uint32_t)
MS_DEFINE_INTEGER(u32, uint32_t, uint32_t)
MS_DEFINE_INTEGER(i64, int64_t, uint64_t)
MS_DEFINE_INTEGER(u64, uint64_t, uint64_t)
MS_DEFINE_REAL(f32, float)
MS_DEFINE_REAL(f64, double)
MS_DEFINE_COMPLEX(c32, float)
MS_DEFINE_COMPLEX(c64, double)
MS_DEFINE_PAIR(i16_int, int16_t)
MS_DEFINE_PAIR(i32_int, int32_t)
MS_DEFINE_PAIR(i64_int, int64_t)
MS_DEFINE_PAIR(f32_int, float)
MS_DEFINE_PAIR(f64_int, double)

/* X(enumerator, name) for the types without padding, and for those with. */
#define MS_DENSE_TYPES(X) MS_INTEGER_TYPES(X) MS_REAL_TYPES(X) MS_DENSE_PAIRS(X)
#define MS_INTEGER_TYPES(X) MS_SIGNED_TYPES(X) MS_UNSIGNED_TYPES(X)
#define MS_SIGNED_TYPES(X) X(MS_I8, i8) X(MS_I16, i16) X(MS_I32, i32) X(MS_I64, i64)
#define MS_UNSIGNED_TYPES(X) X(MS_U8, u8) X(MS_U16, u16) X(MS_U32, u32) X(MS_U64, u64)
#define MS_REAL_TYPES(X) X(MS_F32, f32) X(MS_F64, f64) X(MS_C32, c32) X(MS_C64, c64)
#define MS_DENSE_PAIRS(X) X(MS_I32_INT, i32_int) X(MS_F32_INT, f32_int)
#define MS_PADDED_TYPES(X) X(MS_I16_INT, i16_int) X(MS_I64_INT, i64_int) X(MS_F64_INT, f64_int)

#endif
