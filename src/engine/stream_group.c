/* Collects the entries of a group, and enqueues them at its end. */
#include "config.h"

#include "engine/stream_group.h"

#include "engine/enqueue.h"
#include "util/memory.h"

struct entries {
    struct ms_entry *at;
    size_t count, room;
};

/* Only the thread that has opened it touches a group. Each entry holds a reference to its task. */
struct group {
    struct ms_open_group open;
    struct ms_place place;
    uint64_t id;
    size_t depth;
    struct entries starts, waits; /* a blocking call is in both */
    size_t awaited;               /* how many of the starts have their wait here */
};

static int find(struct ms_stream *stream, struct group **group)
{
    struct ms_open_group *open;
    int err = ms_stream_find_group(stream, &open);

    *group = open ? MS_CONTAINER(open, struct group, open) : NULL;
    return err;
}

static struct group *own_group(struct ms_stream *stream)
{
    struct group *group;

    if (find(stream, &group))
        ms_error_forget();
    return group;
}

static int create(struct ms_stream *stream)
{
    static _Atomic uint64_t last_id;
    struct group *group = ms_calloc(1, sizeof *group);

    if (!group)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for a group");
    group->id = ++last_id;
    group->depth = 1;

    int err = ms_stream_place(stream, &group->place);
    group->place.is_grouped = true;
    err = err ? err : ms_stream_open_group(stream, &group->open);
    if (err)
        free(group);
    return err;
}

int ms_stream_group_start(struct ms_stream *stream)
{
    struct group *group;

    int err = find(stream, &group);
    if (group)
        group->depth++;
    return err || group ? err : create(stream);
}

/* ---- The calls in between ---- */

/* Whether the stream still is where the group began. MPI_ERR_PENDING says that it can be again. */
static int check_place(const struct group *group)
{
    struct ms_place now;

    int err = ms_stream_locate(group->open.stream, &now);
    if (err)
        return err;
    if (now.device != group->place.device)
        return ms_fail(MPI_ERR_PENDING, "the current context has changed inside a group on a "
                                        "default stream; change it back, and then end the group");
    if (now.capture == group->place.capture)
        return MPI_SUCCESS;
    if (!group->place.capture)
        return ms_fail(MPI_ERR_PENDING, "a graph capture has begun inside a group; end the "
                                        "capture, and then the group");
    return ms_fail(MPI_ERR_OTHER, "a graph capture has ended inside a group, so the graph lacks "
                                  "the group's calls; end the group before the capture");
}

int ms_stream_group_place(struct ms_stream *stream, struct ms_place *place)
{
    struct group *group = NULL;

    int err = ms_stream_has_groups(stream) ? find(stream, &group) : MPI_SUCCESS;
    if (!group)
        return err ? err : ms_stream_locate(stream, place);
    *place = group->place;
    return check_place(group);
}

uint64_t ms_stream_group_id(struct ms_stream *stream)
{
    return own_group(stream)->id;
}

static bool has_start(const struct group *group, const struct ms_task *task)
{
    return group && task->grouped_at <= group->starts.count &&
           group->starts.at[task->grouped_at - 1].task == task;
}

int ms_stream_group_check_task(const struct ms_task *task, struct ms_stream *stream)
{
    if (!task->grouped_at || (stream && has_start(own_group(stream), task)))
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_REQUEST, "the request belongs to a group that is still open, so it has "
                                    "not started; call MPIX_Stream_group_end first");
}

static int reserve(struct entries *entries, size_t more)
{
    return ms_make_room(&entries->at, &entries->room, entries->count + more, sizeof *entries->at);
}

static void append(struct entries *entries, struct ms_entry entry)
{
    entry.task->refs++;
    entries->at[entries->count++] = entry;
}

static void add_start(struct group *group, struct ms_entry entry)
{
    entry.status = MPI_STATUS_IGNORE;
    append(&group->starts, entry);
    entry.task->grouped_at = (uint32_t)group->starts.count;
    entry.task->state = MS_TASK_IDLE; /* a freed request would take the last round for this one */
}

static void add_wait(struct group *group, struct ms_entry entry)
{
    entry.starts = false;
    append(&group->waits, entry);
    if (!entry.task->grouped_at)
        return;
    group->starts.at[entry.task->grouped_at - 1].status = entry.status;
    entry.task->grouped_at = 0;
    group->awaited++;
}

int ms_stream_group_add(const struct ms_gate_spec *spec)
{
    struct group *group = own_group(spec->stream);

    int err = reserve(&group->starts, spec->count);
    err = err ? err : reserve(&group->waits, spec->count);
    for (size_t i = 0; i < spec->count && !err; i++) {
        if (spec->entries[i].starts)
            add_start(group, spec->entries[i]);
        if (spec->goal == MS_GOAL_COMPLETE)
            add_wait(group, spec->entries[i]);
    }
    return err;
}

/* ---- The end ---- */

/* The calls have returned, so a wait for one of their requests has to find it done. */
static int fail_starts(const struct group *group, int err)
{
    struct ms_error error = {0};

    ms_error_keep(&error, err);
    for (size_t i = 0; i < group->starts.count; i++) {
        const struct ms_entry *entry = &group->starts.at[i];
        struct ms_task *task = entry->task;

        ms_error_keep(&task->error, ms_fail(err, "its group could not be enqueued"));
        if (entry->status != MPI_STATUS_IGNORE)
            entry->status->MPI_ERROR = err;
        task->estimate = (struct ms_estimate){0};
        task->is_suspended = false;
        ms_task_set_attempted(task, false);
        task->state = MS_TASK_DONE;
    }
    return ms_error_take(&error);
}

static int enqueue(const struct group *group, const struct entries *entries, enum ms_goal goal)
{
    const struct ms_gate_spec spec = {group->open.stream, &group->place, entries->at,
                                      entries->count, goal};

    return entries->count ? ms_enqueue_gate(&spec) : MPI_SUCCESS;
}

/* A gate has one goal for all its tasks. So a group that waits for only some of its operations, or
 * for earlier ones too, is a gate of starts and then a gate of waits. Those waits cannot fail and
 * be made again, since the program has given up their requests. */
static int enqueue_all(const struct group *group)
{
    bool has_earlier_waits = group->waits.count > group->awaited;
    bool is_one_gate = group->awaited == group->starts.count && !has_earlier_waits;

    int err = enqueue(group, &group->starts, is_one_gate ? MS_GOAL_COMPLETE : MS_GOAL_UNDERWAY);
    if (err && has_earlier_waits)
        ms_error_abort(err);
    if (err)
        return fail_starts(group, err);
    if (!is_one_gate)
        ms_must(enqueue(group, &group->waits, MS_GOAL_COMPLETE));
    return MPI_SUCCESS;
}

static void release(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        ms_task_release(entries->at[i].task);
    free(entries->at);
}

static void destroy(struct group *group)
{
    for (size_t i = 0; i < group->starts.count; i++)
        group->starts.at[i].task->grouped_at = 0;
    ms_stream_close_group(&group->open);
    release(&group->starts);
    release(&group->waits);
    free(group);
}

int ms_stream_group_end(struct ms_stream *stream)
{
    struct group *group;

    int err = find(stream, &group);
    if (!group)
        return err ? err
                   : ms_fail(MPI_ERR_OTHER, "no group is open on the stream; each end needs its "
                                            "own MPIX_Stream_group_start");
    if (group->depth > 1) {
        group->depth--;
        return MPI_SUCCESS;
    }

    err = check_place(group);
    if (err == MPI_ERR_PENDING)
        return err;
    err = err ? fail_starts(group, err) : enqueue_all(group);
    destroy(group);
    return err;
}
