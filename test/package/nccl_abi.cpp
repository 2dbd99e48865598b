/* Compiles only if the library's declarations of NCCL agree with nccl.h. */
#include <nccl.h>
#include <type_traits>

#include "nccl/abi.h"

#define SAME_NUMBER(ours, theirs) static_assert(int{ours} == int{theirs}, #ours " is not " #theirs)

SAME_NUMBER(MS_NCCL_SUCCESS, ncclSuccess);
SAME_NUMBER(MS_NCCL_INVALID_ARGUMENT, ncclInvalidArgument);
SAME_NUMBER(MS_NCCL_INT8, ncclInt8);
SAME_NUMBER(MS_NCCL_UINT8, ncclUint8);
SAME_NUMBER(MS_NCCL_INT32, ncclInt32);
SAME_NUMBER(MS_NCCL_UINT32, ncclUint32);
SAME_NUMBER(MS_NCCL_INT64, ncclInt64);
SAME_NUMBER(MS_NCCL_UINT64, ncclUint64);
SAME_NUMBER(MS_NCCL_FLOAT16, ncclFloat16);
SAME_NUMBER(MS_NCCL_FLOAT, ncclFloat);
SAME_NUMBER(MS_NCCL_DOUBLE, ncclDouble);
SAME_NUMBER(MS_NCCL_BFLOAT16, ncclBfloat16);
SAME_NUMBER(MS_NCCL_SUM, ncclSum);
SAME_NUMBER(MS_NCCL_PROD, ncclProd);
SAME_NUMBER(MS_NCCL_MAX, ncclMax);
SAME_NUMBER(MS_NCCL_MIN, ncclMin);

/* Ours<T> is the type that the library writes for NCCL's T. */
template <class T> struct Translation {
    using type = T;
};
template <class T> using Ours = typename Translation<T>::type;

template <class T> struct Translation<T *> {
    using type = Ours<T> *;
};
template <class Result, class... Parameters> struct Translation<Result(Parameters...)> {
    using type = Ours<Result>(Ours<Parameters>...);
};

#define TRANSLATE(theirs, ours)                                                                    \
    static_assert(sizeof(theirs) == sizeof(ours) && alignof(theirs) == alignof(ours), #theirs);    \
    template <> struct Translation<theirs> {                                                       \
        using type = ours;                                                                         \
    }

TRANSLATE(ncclResult_t, int);
TRANSLATE(ncclDataType_t, int);
TRANSLATE(ncclRedOp_t, int);
TRANSLATE(ncclComm_t, void *);
TRANSLATE(cudaStream_t, void *);
TRANSLATE(ncclUniqueId, ms_nccl_id);

#define SAME_SIGNATURE(result, name, parameters)                                                   \
    static_assert(std::is_same<result parameters, Ours<decltype(nccl##name)>>::value,              \
                  "nccl" #name " has another signature");

MS_NCCL_CALLS(SAME_SIGNATURE)
