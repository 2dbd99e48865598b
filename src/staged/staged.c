/* Shadows of device buffers. */
#include "config.h"

#include "staged/staged.h"

#include <limits.h>

#include "staged/packed.h"
#include "util/error.h"
#include "util/memory.h"
#include "util/summary.h"

enum {
    ALIGNMENT = 64
}; /* a shadow keeps this much of its buffer's */

/* Adds a buffer, which it takes, unless the last piece can cover it too. */
static int add_piece(struct ms_staged *staged, struct ms_piece piece)
{
    struct ms_shadow *shadow = piece.shadow;
    struct ms_buffer *buffer = &piece.buffer;
    struct ms_piece *last = shadow->count ? &staged->pieces[staged->count - 1] : NULL;

    intptr_t low = shadow->packed ? piece.offset : (intptr_t)buffer->low;

    if (!shadow->count || low < shadow->low)
        shadow->low = low;
    shadow->high =
        MS_MAX(shadow->high, low + (intptr_t)(shadow->packed ? buffer->bytes : buffer->span));
    if (buffer->view.device)
        shadow->device = buffer->view.device;

    if (last && last->buffer.view.layout == buffer->view.layout &&
        last->buffer.view.at == buffer->view.at && last->buffer.bytes == buffer->bytes &&
        last->offset == piece.offset) {
        last->in = last->in || piece.in;
        last->out = last->out || piece.out;
        ms_buffer_close(buffer);
        return MPI_SUCCESS;
    }
    if (last && !shadow->packed && !last->buffer.view.layout && !buffer->view.layout &&
        last->in == piece.in && last->out == piece.out &&
        last->buffer.view.at + last->buffer.bytes == buffer->view.at) {
        last->buffer.span = last->buffer.bytes += buffer->bytes;
        return MPI_SUCCESS;
    }

    int err = ms_make_room(&staged->pieces, &staged->room, staged->count, sizeof piece);
    if (err)
        ms_buffer_close(buffer);
    else // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): there is room now
        staged->pieces[staged->count++] = piece;
    shadow->count += !err;
    return err;
}

/* The lists of parts of one buffer, in this order. */
enum list {
    SENT,
    UNSENT,
    UNRECEIVED,
    RECEIVED,
    LISTS
};

/* A packed shadow also holds what is in host memory. */
static int add_part(struct ms_staged *staged, struct ms_piece piece, const struct ms_part *part,
                    const struct ms_place *place, bool *has_host)
{
    int err = ms_buffer_open(part->at, part->count, part->type, place, &piece.buffer);

    if (err || !piece.buffer.bytes)
        return err;
    if (piece.buffer.view.device || piece.shadow->packed)
        return add_piece(staged, piece);
    *has_host = true;
    ms_buffer_close(&piece.buffer);
    return MPI_SUCCESS;
}

static bool has_device_memory(const struct ms_part_list *const *lists, const struct ms_place *place)
{
    struct ms_buffer buffer = {0};

    for (; *lists && !buffer.view.device; lists++)
        for (const struct ms_part *part = (*lists)->items;
             part < (*lists)->items + (*lists)->count && !buffer.view.device; part++) {
            if (ms_buffer_open(part->at, part->count, part->type, place, &buffer))
                ms_error_forget();
            ms_buffer_close(&buffer);
        }
    return buffer.view.device;
}

static int add_shadow(struct ms_staged *staged, struct ms_shadow *shadow, struct ms_side *side,
                      const struct ms_part_list *const lists[LISTS + 1], int width,
                      const struct ms_place *place)
{
    bool has_host = false;
    int err = MPI_SUCCESS;

    shadow->user = side->buf;
    shadow->packed = ms_packed_suits(&staged->call, lists) && has_device_memory(lists, place);
    for (enum list list = SENT; list < LISTS; list++)
        for (size_t i = 0; i < lists[list]->count && !err; i++) {
            const struct ms_part *part = &lists[list]->items[i];
            struct ms_piece piece = {.shadow = shadow,
                                     .in = list != RECEIVED || staged->flags & MS_STAGE_BOTH_WAYS,
                                     .out = list == RECEIVED};

            if (shadow->packed && part->count > 0 && ms_layout_peek(part->type)->size)
                err = ms_packed_place(shadow, side, part, width, &piece.offset);
            err = err ? err : add_part(staged, piece, part, place, &has_host);
        }
    if (!err && has_host && shadow->count)
        err =
            ms_fail(MPI_ERR_BUFFER, "the blocks of one buffer lie in both host and device memory");
    return err;
}

static int add_shadows(struct ms_staged *staged, const struct ms_parts *parts,
                       const struct ms_place *place)
{
    static const struct ms_part_list none;
    struct ms_call *call = &staged->call;
    struct ms_part part = ms_part_of(&call->compare);
    const struct ms_part_list compared = {&part, .count = !!(staged->flags & MS_STAGE_COMPARE)};
    const struct ms_part_list *of_send[LISTS + 1] = {&parts->sends, &parts->unsent, &none, &none};
    const struct ms_part_list *of_recv[LISTS + 1] = {&parts->sends, &parts->unsent,
                                                     &parts->unreceived, &parts->receives};
    const struct ms_part_list *of_compare[LISTS + 1] = {&compared, &none, &none, &none};
    int err = MPI_SUCCESS;

    if (!parts->in_place && !(staged->flags & MS_STAGE_ONE_BUFFER)) {
        of_recv[SENT] = of_recv[UNSENT] = &none;
        err = add_shadow(staged, &staged->send, &call->send, of_send, parts->sends.width, place);
    }
    if (!err)
        err = add_shadow(staged, &staged->recv, &call->recv, of_recv, parts->receives.width, place);
    if (staged->flags & MS_STAGE_ONE_BUFFER)
        call->send.type = call->recv.type;
    if (!err && compared.count)
        err = add_shadow(staged, &staged->compare, &call->compare, of_compare, 0, place);
    return err;
}

/* A message needs no datatype for that. */
static void consider_packing(struct ms_shadow *shadow, struct ms_side *side)
{
    const struct ms_buffer *buffer = shadow->count ? &shadow->pieces->buffer : NULL;

    if (!buffer || !buffer->view.layout || buffer->bytes > INT_MAX)
        return;
    shadow->packed = true;
    shadow->low = 0;
    side->count = shadow->high = (intptr_t)buffer->bytes;
    side->type = MPI_BYTE;
}

int ms_staged_create(const struct ms_call *call, const struct ms_parts *parts, unsigned flags,
                     const struct ms_place *place, struct ms_staged **out)
{
    struct ms_staged *staged = ms_calloc(1, sizeof *staged);

    if (!staged)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for an operation on device memory");
    staged->refs = 1;
    staged->call = *call;
    staged->flags = flags;
    staged->inner = staged->native.handle = MPI_REQUEST_NULL;

    int err = add_shadows(staged, parts, place);
    if (!err && call->partitions &&
        !(staged->arrived = ms_calloc((size_t)call->partitions, sizeof(bool))))
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a partitioned request");
    if (err) {
        ms_staged_release(staged);
        return err; // NOLINT(clang-analyzer-unix.Malloc): that was the only reference
    }

    if (staged->count) {
        staged->send.pieces = staged->pieces;
        staged->recv.pieces = staged->pieces + staged->send.count;
        staged->compare.pieces = staged->recv.pieces + staged->recv.count;
    }
    if (flags & MS_STAGE_MESSAGE && !(flags & MS_STAGE_ONE_BUFFER)) {
        consider_packing(&staged->send, &staged->call.send);
        consider_packing(&staged->recv, &staged->call.recv);
    }
    *out = staged;
    return MPI_SUCCESS;
}

static void close_shadows(struct ms_staged *staged)
{
    for (size_t i = 0; i < staged->count; i++)
        ms_buffer_close(&staged->pieces[i].buffer);
    ms_packed_free_types(&staged->send);
    ms_packed_free_types(&staged->recv);
    ms_packed_free_types(&staged->compare);
}

void ms_staged_drop_shadows(struct ms_staged *staged, const struct ms_call *call)
{
    close_shadows(staged);
    staged->count = 0;
    staged->send = staged->recv = staged->compare = (struct ms_shadow){0};
    staged->call = *call;
}

static void keep_array(void *field, size_t bytes, char **storage)
{
    void *array;

    memcpy(&array, field, sizeof array);
    if (!array)
        return;
    memcpy(*storage, array, bytes);
    memcpy(field, storage, sizeof *storage);
    *storage += (bytes + 7) & ~(size_t)7;
}

static int detach_side(struct ms_staged *staged, struct ms_side *side,
                       const struct ms_part_list *list, bool significant, char **storage)
{
    size_t width = significant ? (size_t)list->width : 0;
    int err = MPI_SUCCESS;

    keep_array(&side->counts.at, width * side->counts.width, storage);
    keep_array(&side->displs.at, width * side->displs.width, storage);
    keep_array(&side->types, width * sizeof(MPI_Datatype), storage);
    for (size_t i = 0; i < (side->types ? width : significant) && !err; i++)
        err = ms_holds_add(&staged->holds, MS_HOLD_TYPE,
                           MS_KEY(side->types ? side->types[i] : side->type));
    return err;
}

static int keep_group(struct ms_staged *staged)
{
    MPI_Group *group = &staged->call.group;

    if (*group == MPI_GROUP_NULL)
        return ms_fail(MPI_ERR_GROUP, "the group is MPI_GROUP_NULL");
    int err = PMPI_Group_union(*group, MPI_GROUP_EMPTY, group);
    staged->owns_group = !err && *group != MPI_GROUP_EMPTY;
    return err;
}

int ms_staged_detach(struct ms_staged *staged, const struct ms_parts *parts)
{
    struct ms_call *call = &staged->call;
    size_t entries = (size_t)parts->sends.width + (size_t)parts->receives.width;
    char *storage = staged->arrays = ms_malloc(3 * sizeof(MPI_Count) * (entries + 2));
    /* Only the root's arrays count in a rooted collective; the others may be anything. */
    bool rooted = ms_verb_has(call->verb, MS_ROOTED);
    bool sends = call->send.buf != MPI_IN_PLACE || ms_verb_has(call->verb, MS_REDUCES);

    if (!storage)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for the arguments of an enqueued call");
    int err = detach_side(staged, &call->send, &parts->sends,
                          sends && (!rooted || parts->sends.count + parts->unsent.count), &storage);
    if (!err)
        err = detach_side(staged, &call->recv, &parts->receives,
                          !rooted || parts->receives.count + parts->unreceived.count, &storage);
    if (!err && ms_verb_has(call->verb, MS_REDUCES))
        err = ms_holds_add(&staged->holds, MS_HOLD_OP, MS_KEY(call->op));
    if (!err && call->target.type)
        err = ms_holds_add(&staged->holds, MS_HOLD_TYPE, MS_KEY(call->target.type));
    if (!err && (call->verb == MS_POST || call->verb == MS_START))
        err = keep_group(staged);
    return err ? err : ms_holds_add(&staged->holds, MS_HOLD_COMM, MS_KEY(call->comm));
}

static size_t shadow_bytes(const struct ms_shadow *shadow)
{
    return (size_t)(shadow->high - shadow->low) + (uintptr_t)shadow->low % ALIGNMENT;
}

size_t ms_shadow_pinned_bytes(const struct ms_shadow *shadow)
{
    size_t dense = 0;

    for (size_t i = 0; i < shadow->count; i++)
        if (shadow->packed || !shadow->pieces[i].buffer.view.layout)
            dense += shadow->pieces[i].buffer.bytes;
    return dense && shadow_bytes(shadow) / 2 <= dense + ALIGNMENT ? shadow_bytes(shadow) : 0;
}

/* Where an address or an offset of the buffer's lies in the shadow. */
static char *shadow_of(const struct ms_shadow *shadow, intptr_t at)
{
    return (char *)((uintptr_t)shadow->block->at + (uintptr_t)shadow->low % ALIGNMENT +
                    ((uintptr_t)at - (uintptr_t)shadow->low));
}

static int acquire(struct ms_shadow *shadow, bool may_allocate, void **buf)
{
    size_t pinned = ms_shadow_pinned_bytes(shadow);
    int err = MPI_SUCCESS;

    if (!shadow->device || shadow->block)
        return MPI_SUCCESS;
    if (pinned && may_allocate && ms_pool_get(&shadow->device->pinned, pinned, &shadow->block))
        ms_error_forget();
    if (!shadow->block)
        err = ms_block_take_host(pinned ? &shadow->device->pinned : NULL, shadow_bytes(shadow),
                                 &shadow->block);
    if (!err)
        *buf = shadow_of(shadow, shadow->packed ? 0 : (intptr_t)shadow->user);
    return err;
}

int ms_staged_acquire(struct ms_staged *staged, bool may_allocate)
{
    int err = acquire(&staged->send, may_allocate, &staged->call.send.buf);

    err = err ? err : acquire(&staged->recv, may_allocate, &staged->call.recv.buf);
    err = err ? err : acquire(&staged->compare, may_allocate, &staged->call.compare.buf);
    if (staged->flags & MS_STAGE_ONE_BUFFER)
        staged->call.send.buf = staged->call.recv.buf;
    return err;
}

void ms_staged_relinquish(struct ms_staged *staged)
{
    ms_block_release(staged->send.block);
    ms_block_release(staged->recv.block);
    ms_block_release(staged->compare.block);
    staged->send.block = staged->recv.block = staged->compare.block = NULL;
    ms_outstanding_destroy_all(&staged->completed);
}

int ms_staged_prepare(struct ms_staged *staged, const struct ms_place *place)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < staged->count && !err; i++)
        err = (staged->call.timing == MS_PERSISTENT ? ms_buffer_prepare : ms_buffer_prepare_new)(
            &staged->pieces[i].buffer, place);
    return err;
}

void ms_staged_prepared(struct ms_staged *staged)
{
    for (size_t i = 0; i < staged->count; i++)
        ms_buffer_prepared(&staged->pieces[i].buffer);
}

struct ms_copy ms_piece_copy(const struct ms_piece *piece, bool in, size_t first, size_t bytes)
{
    const struct ms_shadow *shadow = piece->shadow;
    struct ms_view device = ms_view_from(piece->buffer.view, first);
    struct ms_view host = ms_view_of_block(shadow->block);

    host.at = shadow_of(shadow, shadow->packed ? piece->offset : (intptr_t)piece->buffer.view.at);
    host.layout = shadow->packed ? NULL : device.layout;
    host = ms_view_from(host, first);
    return (struct ms_copy){.to = in ? host : device, .from = in ? device : host, .bytes = bytes};
}

static int copy_all(struct ms_staged *staged, bool in, size_t most, struct ms_copier *copier,
                    unsigned *pending)
{
    int err = MPI_SUCCESS;

    for (size_t i = 0; i < staged->count && !err; i++) {
        const struct ms_piece *piece = &staged->pieces[i];
        if (!piece->shadow->block || !(in ? piece->in : piece->out))
            continue;
        struct ms_copy copy = ms_piece_copy(piece, in, 0, MS_MIN(piece->buffer.bytes, most));
        copy.pending = pending;
        ms_summary_add(staged->call.name, MS_BYTES_STAGED, copy.bytes);
        err = ms_copier_add(copier, &copy);
    }
    return err;
}

int ms_staged_copy_in(struct ms_staged *staged, struct ms_copier *copier, unsigned *pending)
{
    return copy_all(staged, true, SIZE_MAX, copier, pending);
}

size_t ms_staged_received(const struct ms_staged *staged, bool *cancelled)
{
    MPI_Count bytes = 0;
    int flag = 0;

    PMPI_Test_cancelled(&staged->status, &flag);
    if (!(*cancelled = flag) && ms_verb_has(staged->call.verb, MS_RECEIVES))
        PMPI_Get_elements_x(&staged->status, MPI_BYTE, &bytes);
    return (size_t)MS_MAX(bytes, 0);
}

int ms_staged_copy_out(struct ms_staged *staged, struct ms_copier *copier, unsigned *pending)
{
    bool cancelled;

    MS_EACH(link, &staged->completed) {
        struct ms_copy copy = MS_CONTAINER(link, struct ms_outstanding, link)->result;
        copy.pending = pending;
        int err = ms_copier_add(copier, &copy);
        if (err)
            return err;
    }
    if (!(staged->flags & MS_STAGE_MESSAGE) || staged->flags & MS_STAGE_BOTH_WAYS)
        return copy_all(staged, false, staged->code ? 0 : SIZE_MAX, copier, pending);
    return staged->recv.count
               ? copy_all(staged, false, ms_staged_received(staged, &cancelled), copier, pending)
               : MPI_SUCCESS;
}

int ms_staged_hand_over(struct ms_staged *staged, struct ms_list *ops)
{
    struct ms_outstanding *op = ms_malloc(sizeof *op);
    const struct ms_shadow *recv = &staged->recv;

    if (!op)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a one-sided operation");
    *op =
        (struct ms_outstanding){.target = staged->call.target.rank,
                                .blocks = {staged->send.block, recv->block, staged->compare.block}};
    if (recv->count) {
        op->result = ms_piece_copy(recv->pieces, false, 0, recv->pieces->buffer.bytes);
        ms_layout_retain(op->result.to.layout);
        ms_summary_add(staged->call.name, MS_BYTES_STAGED, op->result.bytes);
    }
    staged->send.block = staged->recv.block = staged->compare.block = NULL;
    ms_list_append(ops, &op->link);
    return MPI_SUCCESS;
}

void ms_outstanding_destroy_all(struct ms_list *ops)
{
    MS_EACH(link, ops) {
        struct ms_outstanding *op = MS_CONTAINER(link, struct ms_outstanding, link);
        for (size_t i = 0; i < sizeof op->blocks / sizeof(void *); i++)
            ms_block_release(op->blocks[i]);
        ms_layout_release(op->result.to.layout);
        free(op);
    }
    *ops = (struct ms_list){0};
}

// NOLINTNEXTLINE(misc-no-recursion): an origin has none
void ms_staged_release(struct ms_staged *staged)
{
    if (!staged || --staged->refs)
        return;
    if (staged->owns_group)
        PMPI_Group_free(&staged->call.group);
    if (staged->inner != MPI_REQUEST_NULL)
        PMPI_Request_free(&staged->inner);
    ms_native_request_free(&staged->native);
    if (staged->owes_native_end)
        ms_native_end();
    ms_staged_relinquish(staged);
    close_shadows(staged);
    ms_holds_release(&staged->holds);
    ms_staged_release(staged->origin);
    free(staged->pieces);
    free(staged->arrays);
    free(staged->arrived);
    free(staged);
}
