/* Creates the records of communicators, and passes them on to those derived from them. */
#include "config.h"

#include "comm/comm.h"

#include <stdio.h>

#include "util/memory.h"
#include "util/runtime.h"

/* What the stream communicators made from one communicator share. */
struct base {
    struct ms_group *group;
    uint64_t children;
};

struct ms_map ms_comms;

static struct ms_map bases;

struct ms_comm *ms_comm_retain(struct ms_comm *comm)
{
    if (comm)
        comm->refs++;
    return comm;
}

void ms_comm_release(struct ms_comm *comm)
{
    if (!comm || --comm->refs)
        return;
    if (comm->ops)
        comm->ops->destroy(comm);
    for (int i = 0; i < comm->stream_count; i++)
        ms_stream_release(comm->streams[i]);
    ms_group_release(comm->group);
    free(comm->streams);
    free(comm->stream_counts);
    free(comm);
}

void ms_comm_refresh(struct ms_comm *comm)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    int length = 0;

    PMPI_Comm_get_name(comm->handle, name, &length);
    if (length)
        snprintf(comm->name, sizeof comm->name, "\"%s\"", name);
    comm->fatal = ms_error_is_fatal(comm->handle);
}

/* Takes the reference to group. */
static int create(MPI_Comm handle, struct ms_group *group, uint64_t context,
                  struct ms_stream *const *streams, int count, struct ms_comm **out)
{
    struct ms_comm *comm = ms_aligned_alloc(sizeof *comm);
    struct ms_stream **kept = ms_calloc((size_t)count, sizeof(struct ms_stream *));

    if (!comm || !kept) {
        free(comm);
        free(kept);
        ms_group_release(group);
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a communicator");
    }
    *comm = (struct ms_comm){.handle = handle,
                             .group = group,
                             .context = context,
                             .has_streams = true,
                             .may_enqueue = true,
                             .stream_count = count,
                             .streams = kept,
                             .refs = 1};
    snprintf(comm->name, sizeof comm->name, "0x%llx", (unsigned long long)(uint32_t)MS_KEY(handle));
    for (int i = 0; i < count; i++)
        kept[i] = ms_stream_retain(streams[i]);
    *out = comm;
    return MPI_SUCCESS;
}

/* Likewise. */
static int add(MPI_Comm handle, struct ms_group *group, uint64_t context,
               struct ms_stream *const *streams, int count, struct ms_comm **out)
{
    struct ms_comm *comm = NULL;

    int err = create(handle, group, context, streams, count, &comm);
    err = err ? err : ms_map_put(&ms_comms, MS_KEY(handle), comm);
    if (err)
        ms_comm_release(comm);
    else
        *out = comm;
    return err;
}

static void ask_about_handle(struct ms_comm *comm)
{
    int inter = 0;

    PMPI_Comm_test_inter(comm->handle, &inter);
    (inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm->handle, &comm->peers);
    ms_comm_refresh(comm);
}

int ms_comm_attach_plain(MPI_Comm handle, struct ms_comm **comm)
{
    int err = add(handle, NULL, ms_random_id(), NULL, 0, comm);

    if (!err)
        (*comm)->has_streams = (*comm)->may_enqueue = false;
    return err;
}

int ms_comm_create_hidden(const struct ms_comm *visible, struct ms_group *group,
                          struct ms_comm **comm)
{
    struct ms_stream *stream = ms_comm_stream(visible, 0);

    int err = create(visible->handle, group, ms_mix(visible->context, 0), &stream, 1, comm);
    if (err)
        return err;
    (*comm)->may_enqueue = visible->may_enqueue;
    (*comm)->is_hidden = true;
    ask_about_handle(*comm);
    return MPI_SUCCESS;
}

static void free_base(void *arg)
{
    struct base *base = arg;

    if (base)
        ms_group_release(base->group);
    free(base);
}

static int find_base(MPI_Comm handle, struct base **out)
{
    struct ms_fabric *fabric;

    if ((*out = ms_map_get(&bases, MS_KEY(handle))))
        return MPI_SUCCESS;

    int err = ms_fabric_create(handle, &fabric);
    if (err)
        return err;

    struct base *base = ms_calloc(1, sizeof *base);
    err = base ? ms_group_create(fabric, handle, &base->group)
               : ms_fail(MPI_ERR_NO_MEM, "no host memory for a stream communicator");
    ms_fabric_release(fabric);
    err = ms_runtime_agree(handle, err ? err : ms_map_put(&bases, MS_KEY(handle), base));
    if (err) {
        ms_map_remove(&bases, MS_KEY(handle));
        free_base(base);
    } else {
        *out = base;
    }
    return err;
}

int ms_comm_attach(MPI_Comm base_handle, MPI_Comm handle, bool full,
                   struct ms_stream *const *streams, int count, int failure, struct ms_comm **comm)
{
    struct ms_comm *parent = ms_comm_find(base_handle);
    struct ms_group *group = NULL;
    uint64_t context = ms_random_id();
    struct base *base;
    int err = MPI_SUCCESS;

    if (full && parent && parent->group) {
        group = parent->group;
        context = ms_mix(parent->context, ++parent->children);
    } else if (full && !(err = find_base(base_handle, &base))) {
        group = base->group;
        context = ms_mix(group->fabric->id, ++base->children);
    }
    err = err ? err : failure;
    if (!err)
        err = add(handle, ms_group_retain(group), context, streams, count, comm);
    if (!err)
        ask_about_handle(*comm);
    return full ? ms_runtime_agree(handle, err) : err;
}

int ms_comm_multiplex(struct ms_comm *comm)
{
    MPI_Request request;

    comm->stream_counts = ms_calloc((size_t)comm->peers, sizeof *comm->stream_counts);
    int err = ms_runtime_agree(
        comm->handle, comm->stream_counts
                          ? MPI_SUCCESS
                          : ms_fail(MPI_ERR_NO_MEM, "no host memory for a multiplex communicator"));
    if (err)
        return err;

    int code = PMPI_Iallgather(&comm->stream_count, 1, MPI_INT, comm->stream_counts, 1, MPI_INT,
                               comm->handle, &request);
    return code ? code : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
}

void ms_comm_settle(struct ms_comm *parent)
{
    struct ms_stream *stream = ms_comm_stream(parent, 0);
    int err = stream && parent->proxies ? ms_stream_wait(stream) : MPI_SUCCESS;

    if (err)
        ms_stream_defer(stream, err);
}

/* A duplicate from MPI_Comm_idup cannot be asked anything yet, so all comes from the parent. */
static int inherit_dup(const struct ms_comm *parent, struct ms_comm *child)
{
    size_t bytes = (size_t)parent->peers * sizeof *parent->stream_counts;

    child->peers = parent->peers;
    child->fatal = parent->fatal;
    if (!parent->stream_counts)
        return MPI_SUCCESS;
    if (!(child->stream_counts = ms_malloc(bytes)))
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a multiplex communicator");
    memcpy(child->stream_counts, parent->stream_counts, bytes);
    return MPI_SUCCESS;
}

static int agree_on_context(MPI_Comm handle, uint64_t *context)
{
    MPI_Request request;

    int code = PMPI_Ibcast(context, 1, MPI_UINT64_T, 0, handle, &request);
    return code ? code : ms_runtime_wait(&request, MPI_STATUS_IGNORE);
}

static int add_child(struct ms_comm *parent, enum ms_derivation derivation, MPI_Comm handle,
                     uint64_t context, struct ms_comm **child)
{
    bool is_dup = derivation == MS_DERIVE_DUP || derivation == MS_DERIVE_IDUP;
    struct ms_group *group = NULL;
    int err = MPI_SUCCESS;

    if (is_dup)
        group = ms_group_retain(parent->group);
    else if (parent->group && derivation != MS_DERIVE_FOREIGN)
        err = ms_group_create(parent->group->fabric, handle, &group);
    if (!err)
        err = add(handle, group, context, parent->streams, parent->stream_count, child);
    if (err)
        return err;

    (*child)->has_streams = parent->has_streams;
    (*child)->may_enqueue = parent->may_enqueue;
    if (is_dup)
        return inherit_dup(parent, *child);
    ask_about_handle(*child);
    return MPI_SUCCESS;
}

int ms_comm_inherit(struct ms_comm *parent, enum ms_derivation derivation, MPI_Comm *handle)
{
    bool full = parent->group && derivation != MS_DERIVE_FOREIGN;
    uint64_t context = derivation == MS_DERIVE_PRIVATE
                           ? ms_random_id()
                           : ms_mix(parent->context, ++parent->children);
    struct ms_comm *child = NULL;
    int err = MPI_SUCCESS;

    if (*handle == MPI_COMM_NULL)
        return MPI_SUCCESS;
    if (full && derivation == MS_DERIVE_PRIVATE)
        err = agree_on_context(*handle, &context);
    if (!err)
        err = add_child(parent, derivation, *handle, context, &child);

    if (derivation == MS_DERIVE_IDUP || parent->bypass)
        ms_must(err); /* the other ranks cannot be told */
    else if (full)
        err = ms_runtime_agree(*handle, err);
    if (!err && full && parent->stream_counts && !child->stream_counts)
        err = ms_comm_multiplex(child);
    if (err) {
        ms_comm_detach(*handle);
        PMPI_Comm_free(handle);
    }
    return err;
}

static void let_go(void *arg)
{
    struct ms_comm *comm = arg;

    comm->freed = true;
    if (comm->ops && comm->ops->detach)
        comm->ops->detach(comm);
    ms_comm_release(comm);
}

void ms_comm_detach_if(MPI_Comm handle, struct ms_comm *comm)
{
    if (comm && ms_map_remove_if(&ms_comms, MS_KEY(handle), comm))
        let_go(comm);
}

void ms_comm_detach(MPI_Comm handle)
{
    ms_comm_detach_if(handle, ms_comm_find(handle));
    ms_comm_detach_base(handle);
}

void ms_comm_detach_base(MPI_Comm handle)
{
    if (!ms_map_get(&bases, MS_KEY(handle)))
        return;

    free_base(ms_map_remove(&bases, MS_KEY(handle)));
    ms_lock(&ms_mpi_lock);
    ms_fabric_sweep(false); /* the MPI has only so many communicators */
    ms_unlock(&ms_mpi_lock);
}

void ms_comm_close_all(void)
{
    ms_map_clear(&ms_comms, let_go);
    ms_map_clear(&bases, free_base);
}
