/* The part of NCCL's ABI, from 2.13 on, that the library and the benchmark use. A build thus needs
 * no nccl.h; test/package/nccl_abi.cpp compares the two. */
#ifndef MS_NCCL_ABI_H
#define MS_NCCL_ABI_H

#include <stddef.h>

enum ms_nccl_result {
    MS_NCCL_SUCCESS = 0,
    MS_NCCL_INVALID_ARGUMENT = 4
};

enum ms_nccl_type {
    MS_NCCL_INT8,
    MS_NCCL_UINT8,
    MS_NCCL_INT32,
    MS_NCCL_UINT32,
    MS_NCCL_INT64,
    MS_NCCL_UINT64,
    MS_NCCL_FLOAT16,
    MS_NCCL_FLOAT,
    MS_NCCL_DOUBLE,
    MS_NCCL_BFLOAT16
};

enum ms_nccl_op {
    MS_NCCL_SUM,
    MS_NCCL_PROD,
    MS_NCCL_MAX,
    MS_NCCL_MIN
};

struct ms_nccl_id {
    char bytes[128];
};

#define MS_NCCL_CALLS(X)                                                                           \
    X(int, GetUniqueId, (struct ms_nccl_id *))                                                     \
    X(int, CommInitRank, (void **, int ranks, struct ms_nccl_id, int rank))                        \
    X(int, CommDestroy, (void *))                                                                  \
    X(int, CommAbort, (void *))                                                                    \
    X(int, CommGetAsyncError, (void *, int *result))                                               \
    X(const char *, GetErrorString, (int result))                                                  \
    X(const char *, GetLastError, (void *))                                                        \
    X(int, GroupStart, (void))                                                                     \
    X(int, GroupEnd, (void))                                                                       \
    X(int, Send, (const void *, size_t, int type, int peer, void *, void *stream))                 \
    X(int, Recv, (void *, size_t, int type, int peer, void *, void *stream))                       \
    X(int, Broadcast, (const void *, void *, size_t, int type, int root, void *, void *stream))    \
    X(int, AllGather, (const void *, void *, size_t, int type, void *, void *stream))              \
    X(int, AllReduce, (const void *, void *, size_t, int type, int op, void *, void *stream))      \
    X(int, ReduceScatter, (const void *, void *, size_t, int type, int op, void *, void *stream))  \
    X(int, Reduce, (const void *, void *, size_t, int type, int op, int root, void *, void *stream))

struct ms_nccl_calls {
#define MS_FIELD(result, name, parameters) __typeof__(result parameters) *(name);
    MS_NCCL_CALLS(MS_FIELD)
#undef MS_FIELD
};

#endif
