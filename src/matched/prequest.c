/* Lays out the lanes of a request, and fills in what its kernels read. */
#include "config.h"

#include "matched/prequest.h"

#include <string.h>
#include <sys/param.h>

#include "coll/algorithm.h"
#include "engine/launch_list.h"
#include "engine/watchdog.h"
#include "p2p/transfer.h"
#include "transport/reach.h"
#include "util/memory.h"
#include "util/settings.h"

enum {
    MOST_PUSHED_BYTES = 1 << 20, /* of a reduction, to all peers together */
    LINE = 128,
    PIECE_BYTES = 32 << 10,
    WARP_CELL_BYTES = sizeof(uint64_t) * MS_WARP_VECTORS * MS_VECTOR_CELLS
};

static const struct ms_plan *plan_of(const struct ms_matched *matched)
{
    return matched->kind == MS_MATCHED_COLLECTIVE ? ms_collective_of(matched->task)->plan : NULL;
}

/* ---- What kernels can do ---- */

static bool has_gaps(const struct ms_buffer *buffer)
{
    return buffer->view.device && buffer->view.layout;
}

/* A pair such as MPI_DOUBLE_INT has padding, so it goes by a proxy, whose lanes have that too. */
static bool is_of_padded_pairs(const struct ms_matched *matched)
{
    const struct ms_plan *plan = plan_of(matched);

    return plan && plan->reducer.is_ours &&
           (has_gaps(&matched->input) || has_gaps(&matched->output));
}

int ms_prequest_check(const struct ms_matched *matched)
{
    const struct ms_plan *plan = plan_of(matched);

    if (plan && plan->verb != MS_ALLREDUCE && plan->verb != MS_BARRIER)
        return ms_fail(MPI_ERR_REQUEST,
                       "of the collectives, kernels take allreduces and barriers; "
                       "start %s on the stream",
                       matched->task->name);
    if (!plan && ms_transfer_of(matched->task)->spec.snapshot)
        return ms_fail(MPI_ERR_REQUEST, "kernels take no buffered send; use MPI_Send_init");
    if ((has_gaps(&matched->input) || has_gaps(&matched->output)) && !is_of_padded_pairs(matched))
        return ms_fail(MPI_ERR_TYPE,
                       "kernels take no device buffer with gaps; pack it in the kernel, "
                       "or start the request on the stream");
    if (matched->task->device && matched->bytes > MS_MOST_PREQUEST_BYTES)
        return ms_fail(MPI_ERR_COUNT, "kernels take up to %d MiB, and the request has %zu bytes",
                       MS_MOST_PREQUEST_BYTES >> 20, matched->bytes);
    if (matched->partitions > MS_MOST_PARTITIONS)
        return ms_fail(MPI_ERR_COUNT, "kernels take up to %d partitions, and the request has %d",
                       MS_MOST_PARTITIONS, matched->partitions);
    if (!matched->device)
        return ms_fail(MPI_ERR_OTHER, "the request has neither device memory nor a stream, so its "
                                      "GPU is not known; give the communicator a stream");
    return MPI_SUCCESS;
}

static bool is_plain(const struct ms_buffer *buffer)
{
    return !buffer->bytes || (buffer->view.device && !buffer->view.layout);
}

static size_t most_direct_bytes(const struct ms_matched *matched)
{
    if (matched->kind == MS_MATCHED_COLLECTIVE)
        return MOST_PUSHED_BYTES / (size_t)MS_MAX(matched->task->comm->group->size - 1, 1);
    return matched->partitions ? MS_MOST_PREQUEST_BYTES : MS_MOST_DIRECT_BYTES;
}

/* The library's kernels run on the request's stream, and there they spin. */
static bool may_streams_wait(const struct ms_matched *matched)
{
    const struct ms_stream *stream = ms_comm_stream(matched->task->comm, 0);
    const struct ms_device *device = matched->device;

    return device->has_kernels && ms_launch_list_may_spin(device) &&
           (!stream || !stream->device || stream->device == device);
}

bool ms_prequest_may_be_direct(const struct ms_matched *matched)
{
    const struct ms_plan *plan = plan_of(matched);

    if (ms_prequest_check(matched)) {
        ms_error_forget();
        return false;
    }
    return ms_settings.kernel_route.value && may_streams_wait(matched) &&
           is_plain(&matched->input) && is_plain(&matched->output) &&
           matched->bytes <= most_direct_bytes(matched) &&
           (!plan || plan->verb == MS_BARRIER || ms_reducer_is_dense(&plan->reducer));
}

/* ---- Lanes ---- */

static struct ms_lane_layout lay_out_cells(size_t bytes)
{
    const uint32_t slot = roundup(2 * MS_MAX(bytes, 1), WARP_CELL_BYTES);

    return (struct ms_lane_layout){(uint32_t)bytes, .slots = {0, slot}, .extent = 2 * slot};
}

/* A piece for each partition, if there are any. */
static struct ms_lane_layout lay_out_pieces(size_t bytes, int partitions, unsigned slots)
{
    const uint32_t piece_bytes = partitions ? (uint32_t)bytes / (uint32_t)partitions : PIECE_BYTES;
    const uint32_t pieces =
        partitions ? (uint32_t)partitions : howmany(MS_MAX(bytes, 1), PIECE_BYTES);
    const uint32_t first = roundup(pieces * sizeof(uint64_t), LINE);
    const uint32_t slot = roundup(bytes, LINE);

    return (struct ms_lane_layout){(uint32_t)bytes,
                                   pieces,
                                   piece_bytes,
                                   {first, first + (slots - 1) * slot},
                                   first + slots * slot};
}

/* ---- Either route ---- */

static uint32_t inbox_offset(const struct ms_matched *matched)
{
    return (uint32_t)sizeof(struct ms_prequest) +
           roundup((size_t)matched->partitions * sizeof(uint64_t), LINE);
}

static int allocate(struct ms_matched *matched, size_t inbox_bytes, size_t host_bytes)
{
    struct ms_prequest *prequest = &matched->prequest;

    int err = ms_pool_get(&matched->device->pinned, LINE + host_bytes, &matched->on_host);
    if (!err)
        err = ms_pool_get(&matched->device->arena, inbox_offset(matched) + inbox_bytes,
                          &matched->on_device);
    if (err)
        return err;
    *ms_matched_status(matched) = (struct ms_prequest_status){0};
    prequest->input = (uintptr_t)matched->input.view.at;
    prequest->output = (uintptr_t)matched->output.view.at;
    prequest->inbox = (uintptr_t)matched->on_device->at + inbox_offset(matched);
    prequest->status = (uintptr_t)matched->on_host->at;
    prequest->partitions = (uint32_t)matched->partitions;
    prequest->partition_bytes = prequest->in.bytes / MS_MAX(prequest->partitions, 1);
    prequest->request_error = MPI_ERR_REQUEST;
    prequest->argument_error = MPI_ERR_ARG;
    prequest->sends = matched->kind == MS_MATCHED_SEND;
    return MPI_SUCCESS;
}

static bool has_plain_rounds(const struct ms_prequest *prequest)
{
    const bool is_in_words =
        (prequest->input | prequest->output | prequest->in.bytes) % sizeof(uint32_t) == 0;
    const bool has_halves = prequest->operands && prequest->type >= MS_F16;

    return !prequest->in.pieces && !prequest->partitions && !prequest->is_synchronous &&
           is_in_words && !has_halves;
}

static struct ms_plain_round plain_round_of(const struct ms_prequest *prequest)
{
    const uint8_t operands = prequest->operands;

    if (!has_plain_rounds(prequest))
        return (struct ms_plain_round){0};
    return (struct ms_plain_round){.input = prequest->input,
                                   .output = prequest->output,
                                   .inbox = prequest->inbox,
                                   .first_lane = prequest->lanes[0],
                                   .credit_at = prequest->credit_at,
                                   .bytes = prequest->in.bytes,
                                   .slot_bytes = prequest->in.slots[1],
                                   .sent = prequest->targets || operands ? prequest->out.bytes : 0,
                                   .targets = prequest->targets,
                                   .operands = operands ? operands : prequest->sources,
                                   .own =
                                       operands ? operands - 1 - prequest->rank : MS_CHANNEL_RANKS,
                                   .type = prequest->type,
                                   .op = prequest->op,
                                   .awaits_credit = prequest->awaits_credit};
}

/* Marks, flags and cells have to begin as zeros. */
int ms_prequest_upload(const struct ms_matched *matched)
{
    const struct ms_prequest *prequest = &matched->prequest;
    const size_t lane = prequest->in.pieces ? prequest->in.slots[0] : prequest->in.extent;
    const size_t bytes = inbox_offset(matched) +
                         (matched->route == MS_MATCHED_DIRECT ? prequest->sources * lane : 0);
    const struct ms_plain_round plain = plain_round_of(prequest);
    char *image = ms_calloc(1, bytes);

    if (!image)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a matched request");
    memcpy(image, prequest, sizeof *prequest);
    memcpy(image + offsetof(struct ms_prequest, plain), &plain, sizeof plain);

    int err = ms_copy_now(ms_view_of_block(matched->on_device), ms_view_of_host(image), bytes);
    free(image);
    return err;
}

void ms_prequest_close(struct ms_matched *matched)
{
    for (int i = 0; i < matched->peer_count; i++) {
        ms_ipc_release(matched->peers[i].mapping);
        matched->peers[i].mapping = NULL;
    }
    ms_block_release(matched->on_device);
    ms_block_release(matched->on_host);
    matched->on_device = matched->on_host = NULL;
}

/* ---- The direct route ---- */

int ms_prequest_open_direct(struct ms_matched *matched, int sent_partitions)
{
    const struct ms_plan *plan = plan_of(matched);
    const bool has_cells =
        plan || (!sent_partitions && matched->bytes <= ms_select_one_shot_bytes(2));
    const struct ms_lane_layout lane = has_cells
                                           ? lay_out_cells(matched->bytes)
                                           : lay_out_pieces(matched->bytes, sent_partitions, 2);
    struct ms_prequest *prequest = &matched->prequest;

    *prequest = (struct ms_prequest){
        .out = lane,
        .in = lane,
        .targets = matched->kind == MS_MATCHED_RECEIVE ? 0 : (uint8_t)matched->peer_count,
        .sources = matched->kind == MS_MATCHED_SEND ? 0 : (uint8_t)matched->peer_count,
        .awaits_credit = matched->kind == MS_MATCHED_SEND && matched->peer_count,
        .is_synchronous = matched->is_synchronous};
    if (plan) {
        prequest->operands = (uint8_t)(matched->peer_count + 1);
        prequest->rank = (uint8_t)matched->task->comm->group->rank;
        prequest->type = (uint8_t)plan->reducer.reduce_type;
        prequest->op = (uint8_t)plan->reducer.reduce_op;
    }
    return allocate(matched, (size_t)prequest->sources * lane.extent, 0);
}

bool ms_prequest_connect(struct ms_matched *matched, int index, const struct ms_rkey *rkey,
                         uint32_t inbox_offset)
{
    const struct ms_group *group = matched->task->comm->group;
    struct ms_matched_peer *peer = &matched->peers[index];
    struct ms_endpoint *endpoint = ms_group_peer(group, peer->rank).endpoint;
    struct ms_prequest *prequest = &matched->prequest;
    const unsigned place = prequest->operands ? ms_place_of(group->rank, peer->rank) : 0;
    struct ms_view block;

    if (!ms_watchdog_open_mapping(endpoint, rkey, matched->device, &block, &peer->mapping))
        return false;
    if (matched->kind == MS_MATCHED_RECEIVE)
        prequest->credit_at = (uintptr_t)block.at + offsetof(struct ms_prequest, credit);
    else
        prequest->lanes[index] =
            (uintptr_t)block.at + inbox_offset + (size_t)place * prequest->out.extent;
    prequest->is_far = prequest->is_far || !ms_reach_shares_gpu(endpoint, matched->device);
    return true;
}

/* ---- With a proxy ---- */

static size_t staged_bytes(const struct ms_matched *matched, const struct ms_buffer *buffer)
{
    if (!buffer->view.device)
        return 0;
    return is_of_padded_pairs(matched) ? buffer->span : matched->bytes;
}

/* A vector holds a whole number of pairs. */
static uint16_t find_padding(const struct ms_layout *pair)
{
    unsigned data = 0;

    for (MPI_Aint start = 0; start < MS_VECTOR_BYTES; start += pair->extent)
        for (size_t i = 0; i < pair->size; i++)
            data |= 1U << (start + ms_locate(pair->words, i).disp);
    return (uint16_t)~data;
}

/* Each lane has one slot, since the proxy is through with both when a wait ends. */
int ms_prequest_open_proxied(struct ms_matched *matched)
{
    struct ms_prequest *prequest = &matched->prequest;
    const size_t received = staged_bytes(matched, &matched->output);

    *prequest = (struct ms_prequest){
        .out = lay_out_pieces(staged_bytes(matched, &matched->input),
                              matched->kind == MS_MATCHED_SEND ? matched->partitions : 0, 1),
        .in = lay_out_pieces(received, 0, 1),
        .padding = has_gaps(&matched->output) ? find_padding(plan_of(matched)->reducer.layout) : 0,
        .targets = 1,
        .sources = 1,
        .is_far = true};

    const size_t lanes = (size_t)prequest->out.extent + prequest->in.extent;
    int err = allocate(matched, 0, lanes);
    if (err)
        return err;
    prequest->lanes[0] = (uintptr_t)memset(matched->on_host->at + LINE, 0, lanes);
    prequest->inbox = prequest->lanes[0] + prequest->out.extent;
    return MPI_SUCCESS;
}
