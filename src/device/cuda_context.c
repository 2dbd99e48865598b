/* Finds the CUDA context behind a stream or a pointer, and opens a device for it. */
#include "config.h"

#include <pthread.h>
#include <stdio.h>

#include "device/cuda.h"
#include "device/cuda_driver.h"
#include "device/trial.h"
#include "util/error.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/settings.h"
#include "util/topology.h"

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which toolkits before 12.3 do not name. */
enum {
    ATTRIBUTE_MPS_ENABLED = 133,
    BLOCKS_PER_SM = 3
};

static uint32_t pci_id(CUdevice gpu)
{
    return (uint32_t)ms_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) << 16 |
           (uint32_t)ms_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) << 8 |
           (uint32_t)ms_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
}

/* Only NVLink carries all of CUDA's atomics. */
static bool lacks_nvlink(CUdevice from, CUdevice to)
{
    int has_atomics = 0;

    return !ms_cu.cuDeviceGetP2PAttribute(
               &has_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, from, to) &&
           !has_atomics;
}

static void locate(struct ms_cuda_device *device)
{
    struct ms_gpu_topology *topology = &device->base.topology;
    int count = 0;

    topology->id = pci_id(device->ordinal);
    topology->socket = ms_topology_socket(device->base.address) + 1;
    ms_cu.cuDeviceGetCount(&count);
    for (CUdevice other = 0; other < MS_MIN(count, MS_MOST_GPUS); other++)
        if (other != device->ordinal && lacks_nvlink(device->ordinal, other))
            topology->pcie_peers[topology->pcie_peer_count++] = pci_id(other);
}

static void describe(struct ms_cuda_device *device)
{
    CUdevice self = device->ordinal;
    unsigned sms = (unsigned)ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);

    device->base.blocks = MS_MIN(BLOCKS_PER_SM * sms, MS_MOST_BLOCKS);
    device->base.side_by_side = ms_cuda_attribute(self, ATTRIBUTE_MPS_ENABLED);
    device->base.may_spin = !ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    device->base.orders_remote_writes =
        ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    snprintf(device->base.address, sizeof device->base.address, "%04x:%02x:%02x.0",
             (unsigned)ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) & 0xfffff,
             (unsigned)ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) & 0xff,
             (unsigned)ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) & 0xff);
    locate(device);
    ms_cu.get_uuid((CUuuid *)device->base.uuid, self);
    device->base.can_flush = ms_cuda_attribute(self, CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES);
#ifndef __x86_64__
    device->base.is_far = true;
#endif
    ms_info("GPU %d: MPS is %s", self, device->base.side_by_side ? "on" : "off");
}

static int open_device(struct ms_cuda_device *device)
{
    CUresult result = ms_cu.cuCtxGetDevice(&device->ordinal);

    if (result)
        return ms_cuda_result(result, "setting up the GPU");
    if (!ms_cuda_attribute(device->ordinal,
                           CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM))
        return ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                       "GPU %d cannot use host addresses, which mpistream needs", device->ordinal);
    describe(device);
    ms_cuda_note_earlier_memops_of(device);
    ms_device_open(&device->base);
    return MPI_SUCCESS;
}

static struct ms_device *find(unsigned long long id)
{
    struct ms_device *device = ms_devices;

    while (device &&
           (device->ops != &ms_backend_cuda || ((struct ms_cuda_device *)device)->id != id))
        device = device->next;
    return device;
}

static int device_of_context(CUcontext context, struct ms_device **out)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct ms_cuda_device *all; /* never freed: graphs and requests may outlive MPI */
    unsigned long long id;

    int err = ms_cuda_result(ms_cu.cuCtxGetId(context, &id), "identifying the context");
    if (err || (*out = find(id)))
        return err;

    struct ms_cuda_device *device = ms_calloc(1, sizeof *device);
    if (!device)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a device");
    device->base.ops = &ms_backend_cuda;
    device->base.context = context;
    device->id = id;

    pthread_mutex_lock(&lock);
    if (!find(id)) {
        struct ms_cuda_scope scope = ms_cuda_enter(context, true);
        err = open_device(device);
        ms_cuda_leave(scope);
    }
    *out = find(id);
    if (*out == &device->base) {
        device->next = all;
        all = device;
    } else {
        free(device);
    }
    pthread_mutex_unlock(&lock);
    return err;
}

/* The thread's context, unless it has none or that was destroyed. */
static CUcontext current_context(void)
{
    CUcontext context = NULL;
    unsigned long long id;

    if (!ms_cuda_has_driver() || ms_cu.cuCtxGetCurrent(&context) || !context ||
        ms_cu.cuCtxGetId(context, &id))
        return NULL;
    return context;
}

/* The context in which this thread's default streams would have work, or NULL. */
static CUcontext default_context(void)
{
    CUcontext context = current_context();
    int count = 0;

    if (!context && ms_cuda_is_initialized())
        ms_cu.cuDeviceGetCount(&count);
    for (CUdevice ordinal = 0; ordinal < count && !context; ordinal++)
        context = ms_cuda_active_primary(ordinal);
    return context;
}

bool ms_cuda_has_context(void)
{
    return default_context();
}

/* The grid that fills a green context. It takes a toolkit that has those to know. */
static unsigned blocks_of(void *green)
{
#if CUDA_VERSION >= 12050
    CUdevResource resource = {0};

    if (!ms_cu.get_resource(green, &resource, CU_DEV_RESOURCE_TYPE_SM))
        return BLOCKS_PER_SM * resource.sm.smCount;
#endif
    return green ? BLOCKS_PER_SM : 0;
}

static CUresult find_contexts(CUstream stream, CUcontext *context, void **green)
{
    if ((uintptr_t)stream > (uintptr_t)MS_CUDA_PER_THREAD)
        return ms_cu.get_contexts ? ms_cu.get_contexts(stream, context, green)
                                  : ms_cu.cuStreamGetCtx(stream, context);
    if ((*context = current_context() ? ms_cuda_whole_context(green) : default_context()))
        return CUDA_SUCCESS;

    CUresult result = ms_cu.cuInit(0);
    return result ? result : ms_cu.cuDevicePrimaryCtxRetain(context, 0);
}

int ms_cuda_device_of(void *stream, struct ms_place *place)
{
    CUcontext context = NULL;
    void *green = NULL;

    if (!ms_cuda_has_driver())
        return ms_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                       "this machine has no CUDA driver; use a stream of type cpu");

    int err =
        ms_cuda_result(find_contexts(stream, &context, &green), "finding the stream's context");
    if (err || (err = device_of_context(context, &place->device)))
        return err;
    place->blocks = green ? MS_MIN(blocks_of(green), place->device->blocks) : 0;
    ms_device_load(place->device, true);
    return MPI_SUCCESS;
}

int ms_cuda_synchronize_default(void *stream, bool whole_context)
{
    CUcontext context = default_context();
    if (!context)
        return MPI_SUCCESS;

    struct ms_cuda_scope scope = ms_cuda_enter(context, true);
    int err = whole_context ? ms_cuda_result(ms_cu.cuCtxSynchronize(), "synchronizing the device")
                            : ms_cuda_synchronize(stream);
    ms_cuda_leave(scope);
    return err;
}

/* Peer access does not cover pools and VMM, to which only the program grants access. */
bool ms_cuda_gain_access(struct ms_device *device, const struct ms_memory *memory, const void *at)
{
    struct ms_device *owner = memory->device;
    bool is_one_gpu = !memcmp(device->uuid, owner->uuid, MS_UUID_BYTES);
    unsigned access = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;

    if (!is_one_gpu && !ms_settings.peer_access.value)
        return false;

    struct ms_cuda_scope scope = ms_cuda_enter(device->context, true);
    CUresult result = ms_cu.cuCtxEnablePeerAccess(owner->context, 0);
    bool is_enabled = !result || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    if (!is_one_gpu && !memory->exportable &&
        ms_cu.cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, (CUdeviceptr)at))
        access = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
    ms_cuda_leave(scope);
    return is_enabled && access == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE &&
           (is_one_gpu || ms_trial_has_passed(device, owner));
}

bool ms_cuda_holds(const void *at)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0;
    unsigned managed = 0;
    void *answers[] = {&type, &managed};

    return ms_cuda_has_driver() &&
           !ms_cu.cuPointerGetAttributes(2, asked, answers, (CUdeviceptr)at) &&
           (type == CU_MEMORYTYPE_DEVICE || managed);
}

/* Pool and VMM memory belongs to a GPU and to no context; managed memory suits any context. */
static CUcontext context_for(CUcontext owner, CUdevice ordinal, bool managed)
{
    CUcontext current = owner && !managed ? NULL : current_context();
    CUdevice current_ordinal = -1;

    if (owner && !current)
        return owner;
    if (current &&
        (managed || (!ms_cu.cuCtxGetDevice(&current_ordinal) && current_ordinal == ordinal)))
        return ms_cuda_whole_context(&(void *){NULL});
    current = ms_cuda_active_primary(ordinal);
    if (!current)
        ms_cu.cuDevicePrimaryCtxRetain(&current, ordinal);
    return current;
}

int ms_cuda_query(const void *at, struct ms_memory *memory)
{
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    unsigned type = 0;
    unsigned managed = 0;
    unsigned exportable = 0;
    unsigned syncs_memops = 0;
    CUcontext context = NULL;
    int ordinal = 0;
    void *on_device = NULL;
    uint64_t handle_types = 0;
    void *answers[] = {&type,       &managed,      &context,      &ordinal,
                       &memory->id, &exportable,   &memory->base, &memory->size,
                       &on_device,  &syncs_memops, &handle_types};

    if (!ms_cuda_has_driver() ||
        ms_cu.cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, answers, (CUdeviceptr)at))
        return MPI_SUCCESS;
    if (type != CU_MEMORYTYPE_DEVICE && !managed) {
        memory->pinned = type == CU_MEMORYTYPE_HOST && on_device == at ? &ms_backend_cuda : NULL;
        return MPI_SUCCESS;
    }

    memory->syncs_memops = syncs_memops && context;
    memory->managed = managed;
    memory->exportable = exportable && !managed && memory->id;
    memory->is_vmm =
        !exportable && !managed && handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    int err = device_of_context(context_for(context, ordinal, managed), &memory->device);
    if (!err)
        ms_device_load(memory->device, false);
    return err;
}
