/* Calls that involve no other rank: packing, unpacking and MPI_Reduce_local. */
#include "config.h"

#include "dispatch/dispatch.h"

#include "request/staged.h"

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
    if (!err && elements.view.device && bytes.view.device &&
        elements.view.device != bytes.view.device)
        err = ms_fail(MPI_ERR_BUFFER, "the buffers of one call are on different devices");
    if (!err)
        err = ms_buffer_prepare(&elements, NULL);
    if (!err)
        err = ms_copy_now(packs ? bytes.view : elements.view, packs ? elements.view : bytes.view,
                          elements.bytes);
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

int ms_call_local(struct ms_call *call)
{
    struct ms_part in = ms_part_of(&call->send);
    struct ms_part inout = ms_part_of(&call->recv);
    struct ms_parts parts = {.sends = {&in, 1}, .receives = {&inout, 1}};

    return call->verb == MS_REDUCE_LOCAL
               ? ms_stage_and_issue(call, NULL, &parts, MS_STAGE_BOTH_WAYS)
               : pack(call);
}
