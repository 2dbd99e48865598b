/* The arithmetic of MPI's predefined operations, shared by the kernels and the host. Each
 * gives the same bits for its operands in either order. */
#ifndef MPISTREAM_DEVICE_REDUCE_OPS_H
#define MPISTREAM_DEVICE_REDUCE_OPS_H

#include "types.h"

/* A program's flags for nvcc may fuse products with sums, and flush subnormal floats to zero. They
 * change none of these. The library's own flags do neither. */
#ifdef __CUDACC__
#define MS_DEFINE_ROUNDED(name, T, instruction, in_register)                                       \
    MS_SHARED_CODE T name(T a, T b)                                                                \
    {                                                                                              \
        asm(instruction " %0, %0, %1;" : "+" in_register(a) : in_register(b));                     \
        return a;                                                                                  \
    }
MS_DEFINE_ROUNDED(ms_plus, float, "add.rn.f32", "f")
MS_DEFINE_ROUNDED(ms_plus, double, "add.rn.f64", "d")
MS_DEFINE_ROUNDED(ms_times, float, "mul.rn.f32", "f")
MS_DEFINE_ROUNDED(ms_times, double, "mul.rn.f64", "d")
MS_DEFINE_ROUNDED(ms_minus, float, "sub.rn.f32", "f")
MS_DEFINE_ROUNDED(ms_minus, double, "sub.rn.f64", "d")

template <class T> MS_SHARED_CODE bool ms_is_below(T a, T b)
{
    return a < b;
}

MS_SHARED_CODE bool ms_is_below(float a, float b)
{
    unsigned is;

    asm("set.lt.u32.f32 %0, %1, %2;" : "=r"(is) : "f"(a), "f"(b));
    return is;
}
#else
#define ms_plus(a, b) ((a) + (b))
#define ms_minus(a, b) ((a) - (b))
#define ms_times(a, b) ((a) * (b))
#define ms_is_below(a, b) ((a) < (b))
#endif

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

/* Processors differ in which NaN an operation gives, and that may depend on the order of its
 * operands. So every NaN that we compute has all bits set but the sign, as a GPU's floats do. */
#ifdef __CUDACC__
#define MS_IS_CANONICAL(T) (sizeof(T) == 4)
#else
#define MS_IS_CANONICAL(T) 0
#endif

/* B is an unsigned type of T's size. Minimum and maximum are those of IEEE 754-2019: a NaN wins,
 * and -0 is below +0. */
#define MS_DEFINE_REAL(name, T, B)                                                                 \
    typedef T ms_##name;                                                                           \
    typedef union {                                                                                \
        T value;                                                                                   \
        B bits;                                                                                    \
    } ms_##name##_bits;                                                                            \
    MS_SHARED_CODE T ms_nan_##name(void)                                                           \
    {                                                                                              \
        ms_##name##_bits nan;                                                                      \
        nan.bits = (B)-1 >> 1;                                                                     \
        return nan.value;                                                                          \
    }                                                                                              \
    MS_SHARED_CODE T ms_canonical_##name(T result)                                                 \
    {                                                                                              \
        return MS_IS_CANONICAL(T) || result == result ? result : ms_nan_##name();                  \
    }                                                                                              \
    MS_SHARED_CODE T ms_apply_##name(int op, T a, T b)                                             \
    {                                                                                              \
        if (op == MS_SUM)                                                                          \
            return ms_canonical_##name(ms_plus(a, b));                                             \
        if (op == MS_PROD)                                                                         \
            return ms_canonical_##name(ms_times(a, b));                                            \
                                                                                                   \
        /* The two differ only for zeros and NaNs. Compilers make vector instructions of this. */  \
        ms_##name##_bits x = {(op == MS_MINIMUM ? ms_is_below(a, b) : ms_is_below(b, a)) ? a : b}; \
        ms_##name##_bits y = {(op == MS_MINIMUM ? ms_is_below(b, a) : ms_is_below(a, b)) ? b : a}; \
        x.bits = op == MS_MINIMUM ? x.bits | y.bits : x.bits & y.bits;                             \
        return (a != a) | (b != b) ? ms_nan_##name() : x.value;                                    \
    }

#define MS_DEFINE_COMPLEX(name, real)                                                              \
    typedef struct {                                                                               \
        ms_##real re, im;                                                                          \
    } ms_##name;                                                                                   \
    MS_SHARED_CODE ms_##name ms_apply_##name(int op, ms_##name a, ms_##name b)                     \
    {                                                                                              \
        ms_##name result = {ms_canonical_##real(op == MS_SUM ? ms_plus(a.re, b.re)                 \
                                                             : ms_minus(ms_times(a.re, b.re),      \
                                                                        ms_times(a.im, b.im))),    \
                            ms_canonical_##real(op == MS_SUM ? ms_plus(a.im, b.im)                 \
                                                             : ms_plus(ms_times(a.re, b.im),       \
                                                                       ms_times(a.im, b.re)))};    \
        return result;                                                                             \
    }

/* The value is the minimum or maximum. Its index is the lowest among the operands that equal it,
 * or that are NaNs if it is one. */
#define MS_DEFINE_PAIR(name, scalar)                                                               \
    typedef struct {                                                                               \
        ms_##scalar value;                                                                         \
        int32_t index;                                                                             \
    } ms_##name;                                                                                   \
    MS_SHARED_CODE bool ms_ties_##name(ms_##scalar operand, ms_##scalar result)                    \
    {                                                                                              \
        return operand != operand || (result == result && !ms_is_below(operand, result) &&         \
                                      !ms_is_below(result, operand));                              \
    }                                                                                              \
    MS_SHARED_CODE ms_##name ms_apply_##name(int op, ms_##name a, ms_##name b)                     \
    {                                                                                              \
        ms_##name result = {                                                                       \
            ms_apply_##scalar(op == MS_MINLOC ? MS_MINIMUM : MS_MAXIMUM, a.value, b.value), 0};    \
        bool has_a = ms_ties_##name(a.value, result.value);                                        \
        bool has_b = ms_ties_##name(b.value, result.value);                                        \
        result.index = has_a && (!has_b || a.index < b.index) ? a.index : b.index;                 \
        return result;                                                                             \
    }

MS_DEFINE_INTEGER(i8, int8_t, uint32_t)
MS_DEFINE_INTEGER(u8, uint8_t, uint32_t)
MS_DEFINE_INTEGER(i16, int16_t, uint32_t)
MS_DEFINE_INTEGER(u16, uint16_t, uint32_t)
MS_DEFINE_INTEGER(i32, int32_t, uint32_t)
MS_DEFINE_INTEGER(u32, uint32_t, uint32_t)
MS_DEFINE_INTEGER(i64, int64_t, uint64_t)
MS_DEFINE_INTEGER(u64, uint64_t, uint64_t)
MS_DEFINE_REAL(f32, float, uint32_t)
MS_DEFINE_REAL(f64, double, uint64_t)
MS_DEFINE_COMPLEX(c32, f32)
MS_DEFINE_COMPLEX(c64, f64)
MS_DEFINE_PAIR(i16_int, i16)
MS_DEFINE_PAIR(i32_int, i32)
MS_DEFINE_PAIR(i64_int, i64)
MS_DEFINE_PAIR(f32_int, f32)
MS_DEFINE_PAIR(f64_int, f64)

/* X(enumerator, name) for the types without padding, and for those with. */
#define MS_DENSE_TYPES(X) MS_INTEGER_TYPES(X) MS_REAL_TYPES(X) MS_DENSE_PAIRS(X)
#define MS_INTEGER_TYPES(X) MS_SIGNED_TYPES(X) MS_UNSIGNED_TYPES(X)
#define MS_SIGNED_TYPES(X) X(MS_I8, i8) X(MS_I16, i16) X(MS_I32, i32) X(MS_I64, i64)
#define MS_UNSIGNED_TYPES(X) X(MS_U8, u8) X(MS_U16, u16) X(MS_U32, u32) X(MS_U64, u64)
#define MS_REAL_TYPES(X) X(MS_F32, f32) X(MS_F64, f64) X(MS_C32, c32) X(MS_C64, c64)
#define MS_DENSE_PAIRS(X) X(MS_I32_INT, i32_int) X(MS_F32_INT, f32_int)
#define MS_PADDED_TYPES(X) X(MS_I16_INT, i16_int) X(MS_I64_INT, i64_int) X(MS_F64_INT, f64_int)

#endif
