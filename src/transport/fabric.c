/* Sets fabrics up: who is on which node. */
#include "config.h"

#include "transport/fabric.h"

#include "util/error.h"
#include "util/fd_server.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/runtime.h"

_Atomic(struct ms_fabric *) ms_fabrics;
atomic_int ms_fabrics_need_mpi;

static struct ms_lock list_lock;
static atomic_int unused;

static void destroy(struct ms_fabric *fabric)
{
    ms_transport_pmpi_close(fabric);
    if (fabric->comm != MPI_COMM_NULL)
        PMPI_Comm_free(&fabric->comm);
    PMPI_Group_free(&fabric->group);
    free(fabric->neighbours);
    free(fabric->nodes);
    free(fabric->credits);
    free(fabric);
}

static int gather_all(struct ms_fabric *fabric, const void *mine, void *all, int bytes)
{
    MPI_Request request;
    int code = PMPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, fabric->comm, &request);

    return ms_error_from_mpi(code ? code : ms_runtime_wait(&request, MPI_STATUS_IGNORE),
                             "setting up a stream communicator");
}

static uint64_t node_key(const struct ms_card *card)
{
    return ms_mix(card->host, (uint64_t)card->pretend_node);
}

/* A rank that cannot map every inbox on its host is a node by itself. fabric->nodes first holds
 * whether each rank could. */
static int group_by_node(struct ms_fabric *fabric, const struct ms_card *cards)
{
    const struct ms_card *own = &cards[fabric->rank];
    struct ms_map first = {0};
    int sees_all = 1;

    for (int rank = 0; rank < fabric->size; rank++)
        if (!ms_endpoint_meet(&cards[rank]) && cards[rank].host == own->host)
            sees_all = 0;
    int err = gather_all(fabric, &sees_all, fabric->nodes, sizeof sees_all);

    for (int rank = 0; rank < fabric->size && !err; rank++) {
        uint64_t key = fabric->nodes[rank] ? node_key(&cards[rank]) : cards[rank].id;
        const struct ms_card *leader = ms_map_get(&first, key);
        if (!leader)
            err = ms_map_put(&first, key, (void *)(leader = &cards[rank]));
        fabric->nodes[rank] = (int)(leader - cards);
    }
    ms_map_clear(&first, NULL);

    for (int rank = 0; rank < fabric->size && !err; rank++)
        if (fabric->nodes[rank] == fabric->nodes[fabric->rank])
            fabric->neighbours[rank] = ms_endpoint_meet(&cards[rank]);
        else
            fabric->spans_nodes = true;
    if (!err && fabric->spans_nodes &&
        !(fabric->credits = ms_calloc((size_t)fabric->size, sizeof *fabric->credits)))
        err = ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    return err;
}

/* They have to be there before any rank looks for its neighbours. */
static int call_fd_servers(const struct ms_fabric *fabric, const struct ms_card *cards)
{
    const struct ms_card *own = &cards[fabric->rank];

    for (int rank = 0; rank < fabric->size; rank++)
        if (cards[rank].host == own->host && cards[rank].users != own->users)
            ms_fd_server_start(NULL);
    return ms_runtime_agree(fabric->comm, MPI_SUCCESS);
}

static int connect_ranks(struct ms_fabric *fabric)
{
    struct {
        struct ms_card card;
        uint64_t nonce;
    } own = {.nonce = ms_random_id()}, *all = ms_calloc((size_t)fabric->size, sizeof own);
    struct ms_card *cards = ms_calloc((size_t)fabric->size, sizeof *cards);

    fabric->nodes = ms_calloc((size_t)fabric->size, sizeof *fabric->nodes);
    fabric->neighbours = ms_calloc((size_t)fabric->size, sizeof(struct ms_endpoint *));
    int err = all && cards && fabric->nodes && fabric->neighbours
                  ? ms_endpoint_card(&own.card)
                  : ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    err = ms_runtime_agree(fabric->comm, err);
    if (!err)
        err = gather_all(fabric, &own, all, sizeof own);
    if (!err) {
        fabric->id = all[0].nonce;
        for (int rank = 0; rank < fabric->size; rank++)
            cards[rank] = all[rank].card;
        err = call_fd_servers(fabric, cards);
    }
    if (!err)
        err = ms_runtime_agree(fabric->comm, group_by_node(fabric, cards));
    free(all);
    free(cards);
    return err;
}

static void enlist(struct ms_fabric *fabric)
{
    ms_lock(&list_lock);
    fabric->next = ms_fabrics;
    ms_fabrics = fabric;
    ms_unlock(&list_lock);
    ms_fabrics_need_mpi += fabric->spans_nodes;
}

int ms_fabric_create(MPI_Comm comm, struct ms_fabric **out)
{
    struct ms_fabric *fabric = ms_calloc(1, sizeof *fabric);

    int err = ms_runtime_agree(
        comm,
        fabric ? MPI_SUCCESS : ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator"));
    if (err) {
        free(fabric);
        return err;
    }
    fabric->refs = 1;
    fabric->comm = MPI_COMM_NULL;
    PMPI_Comm_group(comm, &fabric->group);
    PMPI_Comm_rank(comm, &fabric->rank);
    PMPI_Comm_size(comm, &fabric->size);
    err = ms_runtime_private_copy(comm, &fabric->comm);
    if (!err)
        err = connect_ranks(fabric);
    if (err) {
        destroy(fabric);
        return err;
    }

    int here = 0;
    for (int rank = 0; rank < fabric->size; rank++)
        here += fabric->neighbours[rank] != NULL;
    ms_info("%d of %d ranks are on this node", here, fabric->size);
    enlist(*out = fabric);
    return MPI_SUCCESS;
}

int ms_fabric_create_local(struct ms_endpoint *const *endpoints, const int *world_ranks, int size,
                           struct ms_fabric **out)
{
    struct ms_fabric *fabric = ms_malloc(sizeof *fabric);
    int *nodes = ms_calloc((size_t)size, sizeof *nodes);
    struct ms_endpoint **neighbours = ms_calloc((size_t)size, sizeof(struct ms_endpoint *));
    MPI_Group world;

    if (!fabric || !nodes || !neighbours) {
        free(fabric);
        free(nodes);
        free(neighbours);
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for the ranks of this node");
    }
    *fabric = (struct ms_fabric){.refs = 1,
                                 .comm = MPI_COMM_NULL,
                                 .id = endpoints[0]->id,
                                 .size = size,
                                 .nodes = nodes,
                                 .neighbours = neighbours};
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_incl(world, size, world_ranks, &fabric->group);
    PMPI_Group_free(&world);
    PMPI_Group_rank(fabric->group, &fabric->rank);
    for (int rank = 0; rank < size; rank++)
        neighbours[rank] = endpoints[rank];
    enlist(*out = fabric);
    return MPI_SUCCESS;
}

void ms_fabric_release(struct ms_fabric *fabric)
{
    if (--fabric->refs)
        return;
    unused++;
    ms_fabrics_need_mpi++;
}

struct ms_fabric *ms_fabric_find(uint64_t id)
{
    ms_lock(&list_lock);
    struct ms_fabric *fabric = ms_fabrics;
    while (fabric && fabric->id != id)
        fabric = fabric->next;
    if (fabric)
        fabric->unsent++;
    ms_unlock(&list_lock);
    return fabric;
}

struct ms_fabric *ms_fabric_next(struct ms_fabric *fabric)
{
    ms_lock(&list_lock);
    struct ms_fabric *next = fabric ? fabric->next : ms_fabrics;
    if (next)
        next->unsent++;
    if (fabric)
        fabric->unsent--;
    ms_unlock(&list_lock);
    return next;
}

/* A peer may have freed the request of a receive, which it has to serve for as long as we may send.
 * Within a node, it reads that in our inbox. */
static bool leave(struct ms_fabric *fabric)
{
    int done = 1;

    if (!fabric->has_left && fabric->posted) /* see is_unsolicited() in pmpi.c */
        return false;
    if (fabric->spans_nodes && !fabric->has_left)
        ms_must(ms_error_from_mpi(PMPI_Ibarrier(fabric->comm, &fabric->leaving),
                                  "leaving a communicator"));
    fabric->has_left = true;
    if (fabric->spans_nodes && !fabric->is_deserted)
        PMPI_Test(&fabric->leaving, &done, MPI_STATUS_IGNORE);
    return fabric->is_deserted = done;
}

bool ms_fabric_leave_all(void)
{
    bool is_over = true;

    for (struct ms_fabric *fabric = ms_fabrics; fabric; fabric = fabric->next)
        is_over &= leave(fabric);
    return is_over;
}

static bool is_in_use(const struct ms_fabric *fabric)
{
    return fabric->refs || fabric->unsent;
}

void ms_fabric_sweep(bool all)
{
    for (struct ms_fabric *fabric = unused > 0 ? ms_fabrics : NULL; fabric; fabric = fabric->next)
        if (!is_in_use(fabric))
            leave(fabric);

    while (unused > 0 || all) {
        struct ms_fabric *before = NULL;

        ms_lock(&list_lock);
        struct ms_fabric *fabric = ms_fabrics;
        for (; fabric && !all && (is_in_use(fabric) || !fabric->is_deserted); fabric = fabric->next)
            before = fabric;
        if (fabric && before)
            before->next = fabric->next;
        else if (fabric)
            ms_fabrics = fabric->next;
        ms_unlock(&list_lock);

        if (!fabric)
            return;
        unused -= !fabric->refs;
        ms_fabrics_need_mpi -= !fabric->refs + fabric->spans_nodes;
        destroy(fabric);
    }
}

int ms_fabric_next_tag(struct ms_fabric *fabric)
{
    fabric->last_tag = fabric->last_tag % ms_tag_ub + 1;
    return fabric->last_tag;
}
