/* Which collectives a node communicator takes. */
#include "config.h"

#include "bypass/node_comm.h"

#include "bypass/selection.h"
#include "coll/reducer.h"
#include "datatype/half.h"
#include "engine/progress.h"
#include "util/log.h"

enum rule {
    NEVER,
    ALWAYS,
    BY_FIRST,
    BY_VOTE
};

atomic_size_t ms_node_comm_deferred;

/* Some ranks of a reduce between two groups give no op, so the node communicator runs any, on its
 * own threads.
 */
static enum rule rule_of_rooted_across(const struct ms_local_group *group, enum ms_verb verb)
{
    return verb == MS_REDUCE && !group->lacks_threads ? BY_VOTE : NEVER;
}

/* The node communicator and the MPI round differently, so the way may depend on the ranks' memory
 * but not on who comes first. Halves have the same bits in any memory. The ops that our kernels
 * lack are left to the MPI, which runs them on the calling thread. A nonblocking call cannot wait
 * for a vote, and then needs a thread to make the MPI's call. */
static enum rule rule_of_reduction(const struct ms_local_group *group,
                                   const struct ms_collective_kind *kind)
{
    if (group->remote.size && kind->verb != MS_ALLREDUCE && kind->verb != MS_REDUCE_SCATTER &&
        kind->verb != MS_REDUCE_SCATTER_BLOCK)
        return rule_of_rooted_across(group, kind->verb);
    if (!ms_reducer_has(kind->op, kind->type))
        return NEVER;
    if (ms_type_is_half(kind->type))
        return ALWAYS;
    if (kind->timing == MS_NONBLOCKING && group->lacks_threads && !group->has_streams)
        return ms_reducer_is_floating(kind->op, kind->type) ? NEVER : BY_FIRST;
    return BY_VOTE;
}

static enum rule rule_of(const struct ms_local_group *group, const struct ms_collective_kind *kind)
{
    if (!group->is_whole || kind->verb == MS_BARRIER)
        return NEVER;

    enum rule rule =
        ms_verb_has(kind->verb, MS_REDUCES) ? rule_of_reduction(group, kind) : BY_FIRST;
    return group->has_streams && rule != NEVER ? ALWAYS : rule;
}

static enum ms_selection decide(struct ms_bypass_comm *bypass, enum rule rule, bool has_device_data)
{
    return (rule == BY_VOTE ? ms_selection_by_vote : ms_selection_by_first)(bypass,
                                                                            has_device_data);
}

/* A call that is made again may have voted, and a reduce between groups has ranks without data. */
bool ms_node_comm_select_for_host(struct ms_bypass_comm *bypass,
                                  const struct ms_collective_kind *kind)
{
    enum rule rule = rule_of(&bypass->group, kind);

    if (bypass->deferred_count || rule == ALWAYS)
        return true;
    if (rule == NEVER)
        return false;
    if (bypass->repeats || (bypass->group.remote.size && kind->verb == MS_REDUCE))
        return true;
    if (!ms_selection_enter(bypass) || decide(bypass, rule, false) == MS_SELECTION_MPI)
        return false;
    ms_selection_repeat(bypass);
    return true;
}

/* Either way takes all memory, so two pointers are enough to look at. */
static bool has_device_data(const struct ms_bypass_comm *bypass, const struct ms_call *call)
{
    bool reduces_across = bypass->group.remote.size && call->verb == MS_REDUCE;

    if (reduces_across && call->root != MPI_PROC_NULL && ms_type_is_half(call->send.type))
        return true;
    if (!ms_memory_has_devices() || ms_settings.native.value == MS_ON)
        return false;
    if (reduces_across && call->root == MPI_PROC_NULL)
        return true;
    return ms_memory_is_device(call->recv.buf) || ms_memory_is_device(call->send.buf);
}

/* A call that is going to be refused may be one rank's alone, and must not wait for votes. */
static bool is_plainly_wrong(const struct ms_bypass_comm *bypass, const struct ms_call *call)
{
    if (bypass->group.remote.size)
        return false;
    if (call->send.count < 0 || call->recv.count < 0 ||
        (call->timing != MS_BLOCKING && !call->request))
        return true;
    if (call->verb == MS_REDUCE)
        return call->root < 0 || call->root >= bypass->group.count;
    return call->verb == MS_ALLREDUCE && call->recv.count &&
           (!call->recv.buf || !call->send.buf || call->recv.buf == MPI_IN_PLACE);
}

static const char *why_never(const struct ms_local_group *group, const struct ms_call *call)
{
    if (!group->is_whole)
        return "not all of its ranks are neighbours";
    if (call->verb == MS_BARRIER)
        return "it has no data";
    if (!ms_verb_has(call->verb, MS_REDUCES) || (call->enqueue && !group->has_streams))
        return "it cannot be enqueued on this communicator";
    if (!ms_reducer_has(call->op, call->send.type))
        return "the kernels lack its op or its datatype";
    return group->lacks_threads ? "some rank runs without MPI_THREAD_MULTIPLE"
                                : "its arguments are wrong";
}

static const char *explain(const struct ms_bypass_comm *bypass, const struct ms_call *call,
                           enum rule rule)
{
    bool is_ours = call->selection == MS_SELECTION_NODE_COMM;

    if (rule == NEVER)
        return why_never(&bypass->group, call);
    if (rule == ALWAYS)
        return bypass->group.has_streams ? "its communicator has streams" : "it reduces halves";
    if (!call->is_numbered)
        return "the node has had too many communicators at once";
    if (call->selection == MS_SELECTION_PENDING)
        return "some rank has not come yet";
    if (rule == BY_VOTE)
        return is_ours ? "all ranks have device data" : "some rank has no device data";
    return is_ours ? "the first rank to come had device data"
                   : "the first rank to come had no device data, or was far ahead";
}

static void trace(const struct ms_bypass_comm *bypass, const struct ms_call *call, enum rule rule)
{
    static const char *const ways[] = {[MS_SELECTION_PENDING] = "waits for votes",
                                       [MS_SELECTION_MPI] = "goes through the MPI",
                                       [MS_SELECTION_NODE_COMM] = "bypasses the MPI"};

    ms_trace("%s: %s: %s", call->name, ways[call->selection], explain(bypass, call, rule));
}

void ms_node_comm_select(struct ms_bypass_comm *bypass, struct ms_call *call)
{
    struct ms_collective_kind kind = {call->verb, call->timing, call->op, call->send.type};

    if (call->selection == MS_SELECTION_PENDING) {
        call->selection = ms_selection_by_vote(bypass, true);
        if (call->selection != MS_SELECTION_PENDING)
            trace(bypass, call, BY_VOTE);
        return;
    }

    enum rule rule = rule_of(&bypass->group, &kind);
    if (call->enqueue && !bypass->group.has_streams) /* which is refused */
        rule = NEVER;
    if (rule == BY_VOTE && is_plainly_wrong(bypass, call))
        rule = NEVER;
    call->is_numbered = rule != NEVER && rule != ALWAYS && ms_selection_enter(bypass);
    if (call->is_numbered)
        call->selection = decide(bypass, rule, has_device_data(bypass, call));
    else
        call->selection = rule == ALWAYS ? MS_SELECTION_NODE_COMM : MS_SELECTION_MPI;
    trace(bypass, call, rule);
}

/* Such a call has not met the other ranks, and may be made again. */
static bool was_refused(int code)
{
    int class = MPI_SUCCESS;

    PMPI_Error_class(code, &class);
    return class == MPI_ERR_ARG || class == MPI_ERR_BUFFER || class == MPI_ERR_COUNT ||
           class == MPI_ERR_TYPE || class == MPI_ERR_ROOT || class == MPI_ERR_TOPOLOGY ||
           class == MPI_ERR_NO_MEM;
}

int ms_node_comm_take_back_host(const struct ms_comm *comm, const struct ms_collective_kind *kind,
                                int code)
{
    struct ms_bypass_comm *bypass = ms_bypass_of(comm);

    if (bypass && rule_of(&bypass->group, kind) != NEVER && was_refused(code))
        ms_selection_repeat(bypass);
    return code;
}

int ms_node_comm_take_back(struct ms_bypass_comm *bypass, const struct ms_call *call, int code)
{
    if (call->is_numbered && was_refused(code))
        ms_selection_repeat(bypass);
    return code;
}

static int create(const struct ms_comm *comm, struct ms_comm **node_comm)
{
    const struct ms_local_group *members = &comm->bypass->group;
    struct ms_group *group = NULL;

    int err = ms_group_create_from(ms_neighbours.fabric, members->members, members->count, &group);
    if (err || (err = ms_comm_create_hidden(comm, group, node_comm)))
        return err;
    (*node_comm)->local = members->local;
    (*node_comm)->remote = members->remote;
    ms_info("device collectives on communicator %s bypass the MPI: all its ranks are on this node, "
            "and have the library",
            (*node_comm)->name);
    return MPI_SUCCESS;
}

int ms_node_comm_open(struct ms_comm *comm, struct ms_comm **node_comm)
{
    struct ms_bypass_comm *bypass = comm->bypass;

    ms_must(ms_progress_start()); /* the other ranks are on their way */
    int err = bypass->node_comm ? MPI_SUCCESS : create(comm, &bypass->node_comm);

    *node_comm = bypass->node_comm;
    return err;
}
