/* The mock driver's contexts and memory. It is for CUDA 12.0, and loads no kernels: TEST_LOAD_ERROR
 * is the result. The host cannot touch a GPU's memory, and neither can another GPU. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-inconsistent-declaration-parameter-name) */

enum {
    MOST = 64
};

int mock_memsets;
_Atomic int mock_pointer_queries;

static char contexts[MOST];
static _Thread_local CUcontext stack[MOST];
static _Thread_local int depth;

static struct allocation {
    char *at, *bytes;
    size_t size;
    CUcontext context;
} allocations[MOST];

static struct allocation *find(CUdeviceptr at)
{
    for (struct allocation *each = allocations; each->at; each++)
        if (at - (CUdeviceptr)each->at < each->size)
            return each;
    return NULL;
}

static int ordinal_of(CUcontext context)
{
    return (int)((char *)context - contexts);
}

/* Each has one output. */
#define GIVES(value, name, ...)                                                                    \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        *out = (value);                                                                            \
        return CUDA_SUCCESS;                                                                       \
    }
GIVES(12000, cuDriverGetVersion, int *out)
GIVES(stack[depth], cuCtxGetCurrent, CUcontext *out)
GIVES(stack[depth--], cuCtxPopCurrent, CUcontext *out)
GIVES(ordinal_of(stack[depth]), cuCtxGetDevice, CUdevice *out)
GIVES(ordinal_of(context) + 1, cuCtxGetId, CUcontext context, unsigned long long *out)
GIVES((CUcontext)&contexts[device], cuDevicePrimaryCtxRetain, CUcontext *out, CUdevice device)
GIVES((CUuuid){{(char)device}}, cuDeviceGetUuid_v2, CUuuid *out, CUdevice device)
GIVES((CUstream)stack[depth], cuStreamCreateWithPriority, CUstream *out, unsigned flags, int rank)
GIVES(CU_STREAM_CAPTURE_STATUS_NONE, cuStreamIsCapturing, CUstream stream,
      CUstreamCaptureStatus *out)
GIVES(which == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, cuDeviceGetAttribute,
      int *out, CUdevice_attribute which, CUdevice device)
GIVES((CUevent)contexts, cuEventCreate, CUevent *out, unsigned flags)

/* The header has a later version under the plain name. */
CUresult get_capture_info(CUstream stream,
                          CUstreamCaptureStatus *status) __asm__("cuStreamGetCaptureInfo_v2");

CUresult get_capture_info(CUstream stream, CUstreamCaptureStatus *status)
{
    return cuStreamIsCapturing(stream, status);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count)
{
    mock_memsets++;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *why)
{
    *function = strcmp(name, "cuMemsetD8") ? NULL : (void *)(uintptr_t)cuMemsetD8;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    const char *error = getenv("TEST_LOAD_ERROR");

    return error ? (CUresult)strtol(error, NULL, 10) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t size)
{
    struct allocation *made = allocations;

    while (made->at)
        made++;
    *made = (struct allocation){mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                                calloc(1, size), size, stack[depth]};
    *at = (CUdeviceptr)made->at;
    return CUDA_SUCCESS;
}

static char *reach(CUdeviceptr at, CUstream stream)
{
    const struct allocation *found = find(at);

    if (found && found->context != (CUcontext)stream)
        abort();
    return found ? found->bytes + (at - (CUdeviceptr)found->at) : (char *)at;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    memcpy(reach(to, stream), reach(from, stream), bytes);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers,
                                CUdeviceptr at)
{
    const struct allocation *found = find(at);

    mock_pointer_queries++;
    for (unsigned i = 0; i < count && found; i++)
        if (asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)answers[i] = CU_MEMORYTYPE_DEVICE;
        else if (asked[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
            *(CUcontext *)answers[i] = found->context;
        else if (asked[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(char **)answers[i] = found->at;
        else if (asked[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)answers[i] = found->size;
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters, readability-inconsistent-declaration-parameter-name) */
