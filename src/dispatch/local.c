/* Calls that involve no other rank: packing, unpacking and MPI_Reduce_local. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "coll/reducer.h"
#include "device/nvtx.h"
#include "request/staged.h"
#include "util/summary.h"

static bool joins_two_devices(const struct ms_copy *copy)
{
    return copy->to.device && copy->from.device && copy->to.device != copy->from.device;
}

/* Neither device need reach the other's memory. */
static int copy_through_host(const struct ms_copy *copy)
{
    const size_t most = MS_MIN(copy->bytes, MS_BOUNCE_BYTES);
    struct ms_block *block;

    int err = ms_pool_get(&copy->from.device->pinned, most, &block);
    if (err)
        return err;
    for (size_t done = 0; done < copy->bytes && !err; done += most) {
        size_t bytes = MS_MIN(copy->bytes - done, most);

        err = ms_copy_now(ms_view_of_block(block), ms_view_from(copy->from, done), bytes);
        if (!err)
            err = ms_copy_now(ms_view_from(copy->to, done), ms_view_of_block(block), bytes);
    }
    ms_block_release(block);
    return err;
}

static bool stays_on_device(const struct ms_copy *copy)
{
    return copy->reduction || copy->to.device == copy->from.device;
}

/* Makes a call's one copy or reduction, and waits for it. */
static int run(const struct ms_call *call, const struct ms_copy *copy)
{
    struct ms_copier copier = {0};
    uint64_t range = ms_nvtx_begin(call->name);

    int err = joins_two_devices(copy) ? copy_through_host(copy)
                                      : ms_copier_flush(&copier, ms_copier_add(&copier, copy));
    ms_nvtx_end(range);
    if (!err && ms_copy_device(copy)) {
        ms_summary_add(call->name, MS_CALLS, 1);
        ms_summary_add(call->name, stays_on_device(copy) ? MS_BYTES_ON_DEVICE : MS_BYTES_STAGED,
                       copy->bytes);
    }
    return err;
}

static void advance_position(struct ms_ints position, MPI_Count bytes)
{
    if (position.width == sizeof(int))
        *(int *)position.at += (int)bytes;
    else
        *(MPI_Count *)position.at += bytes;
}

/* Within one kind of machine the packed form is the plain bytes, so one copy does it. */
static int pack_directly(const struct ms_call *call, const struct ms_part *typed,
                         const struct ms_part *flat)
{
    struct ms_buffer elements;
    struct ms_buffer bytes;
    bool packs = call->verb == MS_PACK;

    int err = ms_buffer_open(typed->at, typed->count, typed->type, NULL, &elements);
    if (err)
        return err;
    err = ms_buffer_open(flat->at, flat->count, MPI_BYTE, NULL, &bytes);
    if (!err)
        err = ms_buffer_prepare(&elements, NULL);
    if (!err)
        err = run(call,
                  &(struct ms_copy){packs ? bytes.view : elements.view,
                                    packs ? elements.view : bytes.view, .bytes = elements.bytes});
    if (!err)
        advance_position(call->position, flat->count);
    ms_buffer_close(&elements);
    return err;
}

static int packed_size(const struct ms_call *call, const struct ms_part *typed, MPI_Count *bytes)
{
    struct ms_layout *layout;
    MPI_Aint each = 0;

    int err = ms_layout_find(typed->type, &layout);
    if (!err && call->datarep)
        err = PMPI_Pack_external_size(call->datarep, 1, typed->type, &each);
    else if (!err)
        each = (MPI_Aint)layout->size;
    *bytes = typed->count * each;
    return err;
}

static int pack(struct ms_call *call)
{
    bool packs = call->verb == MS_PACK;
    const struct ms_side *bytes = packs ? &call->recv : &call->send;
    struct ms_comm *comm = call->datarep ? NULL : ms_comm_find(call->comm);
    struct ms_part typed = ms_part_of(packs ? &call->send : &call->recv);
    struct ms_part flat = {.type = MPI_BYTE};

    int err = ms_stream_synchronize(ms_comm_stream(comm, 0));
    if (err || !call->position.at || typed.count <= 0 || !ms_memory_has_devices())
        return err ? err : call->forward(call);
    err = packed_size(call, &typed, &flat.count);
    if (err)
        return err;

    MPI_Count position = ms_ints_get(call->position, 0);
    flat.at = (char *)bytes->buf + position;
    if (ms_buffer_is_host(typed.at, typed.type) && !ms_memory_is_device(flat.at))
        return call->forward(call);
    if (position < 0 || flat.count > bytes->count - position)
        return ms_fail(MPI_ERR_TRUNCATE,
                       "%lld packed bytes at position %lld exceed the buffer's %lld",
                       (long long)flat.count, (long long)position, (long long)bytes->count);
    if (!call->datarep)
        return pack_directly(call, &typed, &flat);

    struct ms_parts parts = {.sends = {packs ? &typed : &flat, 1},
                             .receives = {packs ? &flat : &typed, 1}};
    return ms_stage_and_issue(call, NULL, &parts, 0);
}

/* Stands for the MPI's function, so that the bits do not depend on whether the kernel could run. */
static int combine_shadows(const struct ms_call *call)
{
    struct ms_reducer reducer = {0};

    int err = ms_reducer_open(call->op, call->recv.type, &reducer);
    if (!err)
        err =
            ms_reducer_combine(&reducer, call->send.buf, call->recv.buf, (size_t)call->recv.count);
    ms_reducer_close(&reducer);
    return err;
}

static int reduce_staged(const struct ms_call *call)
{
    struct ms_part in = ms_part_of(&call->send);
    struct ms_part inout = ms_part_of(&call->recv);
    struct ms_parts parts = {.sends = {&in, 1}, .receives = {&inout, 1}};

    int err = ms_stage_and_issue(call, NULL, &parts, MS_STAGE_BOTH_WAYS);
    if (!err && ms_memory_is_device(in.at) && ms_memory_is_device(inout.at))
        ms_reducer_note_op(call->name, call->op, ms_part_bytes(&in));
    return err;
}

static bool kernel_reaches(const struct ms_device *device, const struct ms_buffer *operand,
                           const struct ms_reducer *reducer)
{
    return operand->view.device == device && device->has_kernels && !operand->view.is_mixed &&
           (uintptr_t)operand->low % reducer->alignment == 0;
}

static int reduce_by_kernel(const struct ms_call *call, const struct ms_reducer *reducer,
                            const struct ms_buffer *in, const struct ms_buffer *inout)
{
    const struct ms_reduction reduction = {
        .count = (uint64_t)call->recv.count,
        .type = (uint8_t)reducer->reduce_type,
        .op = (uint8_t)reducer->reduce_op,
        .sources = 2,
        .targets = 1,
        .at = {(uintptr_t)in->low, (uintptr_t)inout->low, (uintptr_t)inout->low}};

    int err = ms_buffer_prepare(in, NULL);
    err = err ? err : ms_buffer_prepare(inout, NULL);
    return err ? err
               : run(call, &(struct ms_copy){.to.device = inout->view.device,
                                             .bytes = inout->bytes,
                                             .reduction = &reduction});
}

/* For a pair of op and type that the kernels know. Host memory alone gets the MPI's bits. */
static int reduce_buffers(struct ms_call *call, const struct ms_buffer *in,
                          const struct ms_buffer *inout)
{
    const struct ms_device *device = inout->view.device ? inout->view.device : in->view.device;
    struct ms_reducer reducer = {0};

    if (!device)
        return call->forward(call);
    call->forward = combine_shadows;

    int err = ms_reducer_open(call->op, call->recv.type, &reducer);
    if (!err)
        err = kernel_reaches(device, in, &reducer) && kernel_reaches(device, inout, &reducer)
                  ? reduce_by_kernel(call, &reducer, in, inout)
                  : reduce_staged(call);
    ms_reducer_close(&reducer);
    return err;
}

static int reduce(struct ms_call *call)
{
    struct ms_buffer in;
    struct ms_buffer inout;

    if (!ms_reducer_has(call->op, call->recv.type))
        return reduce_staged(call);

    int err = ms_buffer_open(call->send.buf, call->send.count, call->send.type, NULL, &in);
    if (err)
        return err;
    err = ms_buffer_open_near(call->recv.buf, call->recv.count, call->recv.type, NULL, &in, &inout);
    if (!err)
        err = reduce_buffers(call, &in, &inout);
    ms_buffer_close(&in);
    ms_buffer_close(&inout);
    return err;
}

int ms_call_local(struct ms_call *call)
{
    return call->verb == MS_REDUCE_LOCAL ? reduce(call) : pack(call);
}
