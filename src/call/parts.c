/* The MPI standard's account of each collective: which bytes go to which rank. */
#include "config.h"

#include "call/parts.h"

#include "call/topology.h"
#include "datatype/layout.h"
#include "util/error.h"
#include "util/memory.h"

struct shape {
    const struct ms_call *call;
    int rank, size, peers, inter;
};

int ms_parts_add(struct ms_part_list *list, struct ms_part part)
{
    int err = ms_make_room(&list->items, &list->room, list->count, sizeof part);

    if (!err)
        list->items[list->count++] = part;
    return err;
}

void ms_parts_destroy(struct ms_parts *parts)
{
    free(parts->sends.items);
    free(parts->receives.items);
    free(parts->unsent.items);
    free(parts->unreceived.items);
}

static int add_whole(struct ms_part_list *list, const struct ms_side *side, int peer)
{
    return ms_parts_add(list, (struct ms_part){side->buf, side->count, side->type, .peer = peer});
}

/* Adds the side's block number index. */
static int add_block(struct ms_part_list *list, const struct ms_side *side, int index, int peer)
{
    struct ms_part part = {side->buf, side->count, side->type, peer, .index = index};
    struct ms_layout *layout;

    if ((side->counts.width && !side->counts.at) || (side->displs.width && !side->displs.at))
        return ms_fail(MPI_ERR_ARG, "an array of counts or displacements is NULL");
    if (side->counts.at)
        part.count = ms_ints_get(side->counts, index);
    if (side->types)
        part.type = side->types[index];
    if (part.count > 0) {
        MPI_Count displ = side->displs.at ? ms_ints_get(side->displs, index) : index * part.count;
        int err = ms_layout_find(part.type, &layout);
        if (err)
            return err;
        if (part.at != MPI_IN_PLACE)
            part.at = (char *)((uintptr_t)part.at +
                               (uintptr_t)(displ * (side->types ? 1 : layout->extent)));
    } else if (side->types) {
        part.type = MPI_BYTE; /* programs leave the types of empty blocks unset */
    }
    return ms_parts_add(list, part);
}

/* A part for every peer but skip: its own block, or the whole side. */
static int add_all(const struct shape *shape, struct ms_part_list *list, const struct ms_side *side,
                   bool blocks, int skip)
{
    int err = MPI_SUCCESS;

    for (int peer = 0; peer < shape->peers && !err; peer++)
        if (peer != skip)
            err = blocks ? add_block(list, side, peer, peer) : add_whole(list, side, peer);
    return err;
}

static int check_root(const struct shape *shape, bool *is_root, bool *is_leaf)
{
    int root = shape->call->root;

    *is_root = shape->inter ? root == MPI_ROOT : root == shape->rank;
    *is_leaf = root >= 0 && root < shape->peers;
    if (*is_leaf || (shape->inter && (root == MPI_ROOT || root == MPI_PROC_NULL)))
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_ROOT, "the root is %d, but the communicator has ranks 0 to %d", root,
                   shape->peers - 1);
}

static int rooted(const struct shape *shape, struct ms_parts *parts)
{
    const struct ms_call *call = shape->call;
    bool gathers = call->verb == MS_GATHER || call->verb == MS_GATHERV;
    const struct ms_side *many = gathers ? &call->recv : &call->send;
    const struct ms_side *one = gathers ? &call->send : &call->recv;
    bool is_root;
    bool is_leaf;

    int err = check_root(shape, &is_root, &is_leaf);
    bool stays = is_root && !shape->inter && (call->verb == MS_BCAST || one->buf == MPI_IN_PLACE);
    if (!err && is_root)
        err = add_all(shape, gathers ? &parts->receives : &parts->sends, many,
                      call->verb != MS_BCAST, stays ? shape->rank : -1);
    if (!err && stays)
        err = add_block(gathers ? &parts->unreceived : &parts->unsent, many,
                        call->verb == MS_BCAST ? 0 : shape->rank, shape->rank);
    if (!err && is_leaf && !stays)
        err = add_whole(gathers ? &parts->sends : &parts->receives, one, call->root);
    return err;
}

static int all_to_all(const struct shape *shape, struct ms_parts *parts, bool personal)
{
    const struct ms_call *call = shape->call;

    parts->in_place = call->send.buf == MPI_IN_PLACE && !shape->inter;
    int err =
        add_all(shape, &parts->receives, &call->recv, true, parts->in_place ? shape->rank : -1);
    if (err || !parts->in_place)
        return err ? err : add_all(shape, &parts->sends, &call->send, personal, -1);
    err = add_block(&parts->unreceived, &call->recv, shape->rank, shape->rank);
    for (int peer = 0; peer < shape->peers && !err; peer++)
        if (peer != shape->rank)
            err = add_block(&parts->sends, &call->recv, personal ? peer : shape->rank, peer);
    return err;
}

static int reduction(const struct shape *shape, struct ms_parts *parts)
{
    const struct ms_call *call = shape->call;
    struct ms_side in = call->send;
    struct ms_side out = call->recv;
    bool gives = true;
    bool gets = call->verb != MS_EXSCAN || shape->rank;
    int err = call->verb == MS_REDUCE ? check_root(shape, &gets, &gives) : MPI_SUCCESS;

    if (!err && call->verb == MS_REDUCE_SCATTER && !out.counts.at)
        err = ms_fail(MPI_ERR_ARG, "the array of counts is NULL");
    if (err)
        return err;
    if (call->verb == MS_REDUCE_SCATTER_BLOCK)
        in.count = out.count * shape->size;
    for (int rank = 0; call->verb == MS_REDUCE_SCATTER && rank < shape->size; rank++) {
        MPI_Count count = ms_ints_get(out.counts, rank);
        in.count = count < 0 || in.count < 0 ? -1 : in.count + count;
        out.count = rank == shape->rank ? count : out.count;
    }

    parts->receives.width = shape->size;
    parts->in_place = in.buf == MPI_IN_PLACE && (gets || call->verb == MS_EXSCAN);
    if (parts->in_place)
        in.buf = out.buf;
    if (gives)
        err = add_whole(&parts->sends, &in, MPI_UNDEFINED);
    if (!err && !gets && call->verb == MS_EXSCAN && out.buf && out.buf != MPI_IN_PLACE)
        err = add_whole(&parts->unreceived, &out, MPI_UNDEFINED);
    return err || !gets ? err : add_whole(&parts->receives, &out, MPI_UNDEFINED);
}

/* Gives the sources, then the destinations, in one array. */
static int list_neighbours(const struct shape *shape, int kind, struct ms_parts *parts, int **ranks)
{
    MPI_Comm comm = shape->call->comm;
    int *in = &parts->receives.width;
    int *out = &parts->sends.width;
    int weighted;

    if (kind == MPI_DIST_GRAPH)
        PMPI_Dist_graph_neighbors_count(comm, in, out, &weighted);
    else if (kind == MPI_GRAPH)
        PMPI_Graph_neighbors_count(comm, shape->rank, in);
    else if (!PMPI_Cartdim_get(comm, in))
        *in *= 2;
    if (kind != MPI_DIST_GRAPH)
        *out = *in;

    int total = *in + *out;
    int *all = *ranks = ms_calloc(2 * (size_t)total + 1, sizeof *all);
    if (!all)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a list of neighbours");
    if (kind == MPI_DIST_GRAPH)
        return PMPI_Dist_graph_neighbors(comm, *in, all, all + total, *out, all + *in,
                                         all + total + *in);
    if (kind == MPI_GRAPH)
        PMPI_Graph_neighbors(comm, shape->rank, *in, all);
    for (int i = 0; kind == MPI_CART && i < *in; i += 2)
        PMPI_Cart_shift(comm, i / 2, 1, &all[i], &all[i + 1]);
    memcpy(all + *in, all, (size_t)*in * sizeof *all);
    return MPI_SUCCESS;
}

/* In a grid, what is sent downward arrives from above, even where both neighbours are one rank. In
 * a graph, repeated edges pair up in order. */
static int neighbourhood(const struct shape *shape, struct ms_parts *parts)
{
    const struct ms_call *call = shape->call;
    bool personal = ms_verb_has(call->verb, MS_PERSONALIZED);
    int kind = ms_call_topology(call->comm);
    int *ranks = NULL;

    if (kind == MPI_UNDEFINED)
        return ms_fail(MPI_ERR_TOPOLOGY,
                       "a neighbourhood collective needs a communicator with a topology");

    int err = list_neighbours(shape, kind, parts, &ranks);
    for (int i = 0; !err && i < parts->receives.width; i++)
        if (ranks[i] != MPI_PROC_NULL &&
            !(err = add_block(&parts->receives, &call->recv, i, ranks[i])))
            parts->receives.items[parts->receives.count - 1].edge = kind == MPI_CART ? i % 2 : 0;
    for (int i = 0; !err && i < parts->sends.width; i++) {
        int peer = ranks[parts->receives.width + i];
        if (peer == MPI_PROC_NULL)
            continue;
        err = personal ? add_block(&parts->sends, &call->send, i, peer)
                       : add_whole(&parts->sends, &call->send, peer);
        if (!err)
            parts->sends.items[parts->sends.count - 1].edge = kind == MPI_CART ? 1 - i % 2 : 0;
    }
    free(ranks);
    return err;
}

int ms_parts_of_collective(const struct ms_call *call, struct ms_parts *parts)
{
    struct shape shape = {.call = call};

    *parts = (struct ms_parts){0};
    int code = PMPI_Comm_test_inter(call->comm, &shape.inter);
    if (code)
        return code;
    PMPI_Comm_rank(call->comm, &shape.rank);
    PMPI_Comm_size(call->comm, &shape.size);
    shape.peers = shape.size;
    if (shape.inter)
        PMPI_Comm_remote_size(call->comm, &shape.peers);
    parts->sends.width = parts->receives.width = shape.peers;

    if (call->verb == MS_BARRIER)
        return MPI_SUCCESS;
    if (ms_verb_has(call->verb, MS_ROOTED))
        return rooted(&shape, parts);
    if (ms_verb_has(call->verb, MS_REDUCES))
        return reduction(&shape, parts);
    if (ms_verb_has(call->verb, MS_NEIGHBORLY))
        return neighbourhood(&shape, parts);
    return all_to_all(&shape, parts, ms_verb_has(call->verb, MS_PERSONALIZED));
}
