/* The CUDA back end's table for VMM memory. */
#include "config.h"

#include "device/cuda_driver.h"
#include "device/vmm.h"
#include "util/error.h"

static const CUmemAllocationHandleType as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

static CUdevice ordinal_of(const struct ms_device *device)
{
    return ((const struct ms_cuda_device *)device)->ordinal;
}

/* A pool may have been made for export too, but only as a whole. */
static bool find(struct ms_device *device, const void *at, struct ms_vmm_piece *piece)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID,
                                   CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                                   CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    unsigned type = 0;
    int ordinal = -1;
    uint64_t handle_types = 0;
    CUmemoryPool pool = NULL;
    uint64_t buffer = 0;
    uint64_t block = 0;
    void *answers[] = {&type,   &ordinal, &handle_types, &pool,
                       &buffer, &block,   &piece->base,  &piece->size};

    *piece = (struct ms_vmm_piece){0};
    if (ms_cu.cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, answers, (CUdeviceptr)at))
        return false;
    piece->id = ms_mix(buffer, block);

    bool is_on_gpu = type == CU_MEMORYTYPE_DEVICE && ordinal == ordinal_of(device);
    return is_on_gpu && handle_types & as_descriptor && !pool &&
           (uintptr_t)at - (uintptr_t)piece->base < piece->size;
}

static int retain(struct ms_device *device, const struct ms_vmm_piece *piece, ms_vmm_handle *handle)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUmemGenericAllocationHandle retained = 0;
    CUresult result = ms_cu.cuMemRetainAllocationHandle(&retained, piece->base);

    *handle = retained;
    ms_cuda_leave(scope);
    return ms_cuda_result(result, "getting the handle of VMM memory");
}

static void release(struct ms_device *device, ms_vmm_handle handle)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);

    ms_cu.cuMemRelease(handle);
    ms_cuda_leave(scope);
}

static int share(struct ms_device *device, ms_vmm_handle handle, int *fd)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUresult result = ms_cu.cuMemExportToShareableHandle(fd, handle, as_descriptor, 0);

    ms_cuda_leave(scope);
    return ms_cuda_result(result, "exporting VMM memory");
}

static int reserve(struct ms_device *device, size_t bytes, void **base)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUdeviceptr pointer = 0;
    CUresult result = ms_cu.cuMemAddressReserve(&pointer, bytes, 0, 0, 0);

    *base = (void *)pointer;
    ms_cuda_leave(scope);
    return ms_cuda_result(result, "reserving addresses for a peer's VMM memory");
}

/* CUDA does not tell at which offset a part of an allocation is mapped. So far it maps only whole
 * ones, and so refuses this. */
static bool is_larger(CUmemGenericAllocationHandle handle, CUdeviceptr at, size_t bytes)
{
    if (ms_cu.cuMemMap(at, bytes, MS_DEVICE_PAGE, handle, 0))
        return false;
    ms_cu.cuMemUnmap(at, bytes);
    return true;
}

static CUresult map_handle(struct ms_device *device, CUmemGenericAllocationHandle handle,
                           CUdeviceptr at, size_t bytes)
{
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal_of(device)},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = is_larger(handle, at, bytes) ? CUDA_ERROR_NOT_SUPPORTED
                                                   : ms_cu.cuMemMap(at, bytes, 0, handle, 0);

    if (!result && (result = ms_cu.cuMemSetAccess(at, bytes, &access, 1)))
        ms_cu.cuMemUnmap(at, bytes);
    return result;
}

static int map(struct ms_device *device, int fd, void *at, size_t bytes)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUmemGenericAllocationHandle handle;
    CUresult result =
        ms_cu.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, as_descriptor);

    if (!result) {
        result = map_handle(device, handle, (CUdeviceptr)at, bytes);
        ms_cu.cuMemRelease(handle);
    }
    ms_cuda_leave(scope);
    return ms_cuda_result(result, "mapping a peer's VMM memory");
}

static void unmap(struct ms_device *device, void *base, size_t mapped, size_t reserved)
{
    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);

    if (mapped)
        ms_cu.cuMemUnmap((CUdeviceptr)base, mapped);
    ms_cu.cuMemAddressFree((CUdeviceptr)base, reserved);
    ms_cuda_leave(scope);
}

const struct ms_vmm_ops ms_cuda_vmm = {
    .find = find,
    .retain = retain,
    .release = release,
    .share = share,
    .reserve = reserve,
    .map = map,
    .unmap = unmap,
};
