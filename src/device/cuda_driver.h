/* The CUDA driver, loaded at run time so that one binary serves machines with and without it. */
#ifndef MS_DEVICE_CUDA_DRIVER_H
#define MS_DEVICE_CUDA_DRIVER_H

#include <cuda.h>

#include "device/cuda.h"
#include "device/device.h"

/* cuda.h turns some of these names into those of their current versions, in fields and calls alike.
 */
#define MS_CUDA_CALLS(X)                                                                           \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxSetCurrent)                                                                             \
    X(cuCtxSynchronize)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetP2PAttribute)                                                                     \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuFuncGetAttribute)                                                                          \
    X(cuGetErrorString)                                                                            \
    X(cuGraphAddEmptyNode)                                                                         \
    X(cuGraphClone)                                                                                \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphKernelNodeSetParams)                                                                  \
    X(cuGraphNodeGetType)                                                                          \
    X(cuGraphRetainUserObject)                                                                     \
    X(cuInit)                                                                                      \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuLaunchHostFunc)                                                                            \
    X(cuLaunchKernelEx)                                                                            \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAlloc)                                                                                  \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemFree)                                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemMap)                                                                                    \
    X(cuMemRelease)                                                                                \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemSetAccess)                                                                              \
    X(cuMemUnmap)                                                                                  \
    X(cuMemcpy2DAsync)                                                                             \
    X(cuMemcpyAsync)                                                                               \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuPointerSetAttribute)                                                                       \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetFlags)                                                                            \
    X(cuStreamGetId)                                                                               \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuStreamWaitValue32)                                                                         \
    X(cuStreamWriteValue32)                                                                        \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuUserObjectCreate)

struct ms_cuda_driver {
#define MS_FIELD(name) __typeof__(name) *(name);
    MS_CUDA_CALLS(MS_FIELD)
#undef MS_FIELD

    /* The CUDA 12.0 versions, which toolkits 12 and 13 declare differently. */
    CUresult (*get_capture_info)(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *,
                                 const CUgraphNode **, size_t *);
    CUresult (*update_dependencies)(CUstream, CUgraphNode *, size_t, unsigned);
    CUresult (*prefetch)(CUdeviceptr, size_t, CUdevice, CUstream);
    CUresult (*get_uuid)(CUuuid *, CUdevice); /* the version that tells MIG instances apart */
    /* NULL before CUDA 12.5. The first gives a stream's primary context, and its green one. */
    CUresult (*get_contexts)(CUstream, CUcontext *, void **);
    CUresult (*get_resource)(void *, void *, int);
    CUresult (*record_context)(CUcontext, CUevent);
};

/* Filled once the driver has been loaded. These lead to the wrappers only after a late load. */
extern struct ms_cuda_driver ms_cu;

struct ms_cuda_device {
    struct ms_device base;
    unsigned long long id; /* of the context: a reset keeps the handle, but changes this */
    CUdevice ordinal;
    CUmodule module;
    CUfunction copy_kernel, reduce_kernel, prequest_kernel;
    CUfunction attempt_kernels[MS_ATTEMPT_KERNEL_COUNT];
    CUstream probe; /* nearly always idle; asking about it shows the state of the context */
    bool overlaps;  /* the kernels wait for the one before them by themselves */
    struct ms_cuda_device *next;
};

extern const struct ms_backend ms_backend_cuda;
extern const struct ms_vmm_ops ms_cuda_vmm;

/* The back end's functions of these names. */
int ms_cuda_load(struct ms_device *device, bool may_wait);
bool ms_cuda_lock_if_idle(struct ms_device *device);
void ms_cuda_unlock(struct ms_device *device);

/* These go around every launch that can keep its stream waiting. The second returns the result. */
void ms_cuda_begin_launch(void);
CUresult ms_cuda_end_launch(CUresult result, CUstream stream);

/* For the wrappers: before a capture begins, after it has ended, and after a memory operation,
 * whose ends may be 0. */
void ms_cuda_add_capture(void);
void ms_cuda_remove_capture(void);
void ms_cuda_note_memop(CUstream stream, CUdeviceptr to, CUdeviceptr from);

/* For a new device. A late load cannot list the contexts that are not primary. */
void ms_cuda_note_earlier_memops_of(const struct ms_cuda_device *device);

/* The key of pending work is one of these, or the address of an allocation that it uses. */
enum {
    MS_PENDING_UNOWNED, /* memory operations that may use any pool or VMM memory */
    MS_PENDING_EARLIER, /* what the default streams had before a late load */
    MS_PENDING_LAUNCH
};

/* Notes the work that the stream has got so far. */
void ms_cuda_add_pending(CUstream stream, uintptr_t key);

/* Whether the caller has to wait for work with this key. A follower, if given, waits instead. */
bool ms_cuda_has_pending(uintptr_t key, CUstream follower);

int ms_cuda_attribute(CUdevice ordinal, int which);
bool ms_cuda_has_id(CUcontext context, unsigned long long id);
bool ms_cuda_is_destroyed(const struct ms_device *device);

/* The thread's context, or if that is a green one, the primary context that it is part of. */
CUcontext ms_cuda_whole_context(void **green);

/* A GPU's primary context, if the program has started it. */
CUcontext ms_cuda_active_primary(CUdevice ordinal);

/* Describes a result, if it is a failure, and gives its error class. */
int ms_cuda_result(CUresult result, const char *doing);

/* The legacy stream counts as capturing while a blocking stream is. */
bool ms_cuda_is_capturing(CUstream stream);

/* Refuses a stream that is capturing, which synchronizing would spoil. */
int ms_cuda_synchronize(CUstream stream);

#endif
