/* What the other headers of this folder build on. They are the library's own, and are installed
 * because mpistream_device.h compiles them into a program's kernels. Nothing here is an interface.
 *
 * All of them are C for the cpu back end, and CUDA C++ for nvcc and NVRTC. */
#ifndef MPISTREAM_DEVICE_TYPES_H
#define MPISTREAM_DEVICE_TYPES_H

#ifdef __CUDACC_RTC__
#include <cuda/std/cstdint>
using cuda::std::int16_t;
using cuda::std::int32_t;
using cuda::std::int64_t;
using cuda::std::int8_t;
using cuda::std::uint16_t;
using cuda::std::uint32_t;
using cuda::std::uint64_t;
using cuda::std::uint8_t;
#else
#include <stdbool.h>
#include <stdint.h>
#endif

/* MS_ASIDE keeps code out of the way of short operations. With several processes on a GPU, each
 * jump over code misses the instruction caches, and costs half as much as a load. */
#ifdef __CUDACC__
#define MS_SHARED_CODE static __device__ __forceinline__
#define MS_ASIDE static __device__ __noinline__
#define MS_ROLLED _Pragma("unroll 1")
#define MS_UNROLLED _Pragma("unroll")
#else
#define MS_SHARED_CODE static inline
#define MS_ASIDE static __attribute__((unused))
#define MS_ROLLED
#define MS_UNROLLED
#endif

#define MS_USUALLY(claim) __builtin_expect(!!(claim), true)
#define MS_RARELY(claim) __builtin_expect(!!(claim), false)

enum {
    MS_CHANNEL_RANKS = 8, /* of a node, whose kernels talk to each other */
    MS_VECTOR_BYTES = 16,
    MS_VECTOR_CELLS = 4,
    MS_WARP_VECTORS = 32
};

/* What a thread moves at a time. */
struct ms_vector {
    uint32_t words[MS_VECTOR_CELLS];
};

/* A thread's place among those that share a copy. */
struct ms_tile {
    unsigned thread, threads;
};

/* Of what one rank writes at another, where all the others have a place each. */
MS_SHARED_CODE unsigned ms_place_of(unsigned from, unsigned to)
{
    return from - (from > to);
}

enum ms_reduce_type {
    MS_I8,
    MS_U8,
    MS_I16,
    MS_U16,
    MS_I32,
    MS_U32,
    MS_I64,
    MS_U64,
    MS_F32,
    MS_F64,
    MS_C32,
    MS_C64,
    MS_I16_INT,
    MS_I32_INT,
    MS_I64_INT,
    MS_F32_INT,
    MS_F64_INT,
    MS_F16, /* these two are widened to float, and each result is rounded once */
    MS_BF16
};

enum ms_reduce_op {
    MS_SUM,
    MS_PROD,
    MS_MINIMUM,
    MS_MAXIMUM,
    MS_LAND,
    MS_LOR,
    MS_LXOR,
    MS_BAND,
    MS_BOR,
    MS_BXOR,
    MS_MINLOC,
    MS_MAXLOC
};

#endif
