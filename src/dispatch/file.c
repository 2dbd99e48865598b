/* File I/O on device memory, and after the stream of the file's communicator. */
#include "config.h"

#include "dispatch/file.h"

#include "dispatch/dispatch.h"
#include "request/staged.h"
#include "util/memory.h"

struct ms_file {
    struct ms_comm *comm;
    struct ms_staged *split;
};

struct ms_map ms_files;
_Thread_local bool ms_file_was_accessed;

int ms_file_attach(MPI_File handle, struct ms_comm *comm, struct ms_file **out)
{
    struct ms_file *file = ms_calloc(1, sizeof *file);
    int err = file ? ms_map_put(&ms_files, MS_KEY(handle), file)
                   : ms_fail(MPI_ERR_NO_MEM, "no host memory for a file");

    if (err) {
        free(file);
        return err;
    }
    file->comm = ms_comm_retain(comm);
    *out = file;
    return MPI_SUCCESS;
}

static void destroy(void *arg)
{
    struct ms_file *file = arg;

    ms_staged_release(file->split);
    ms_comm_release(file->comm);
    free(file);
}

void ms_file_detach(MPI_File handle)
{
    if (ms_file_find(handle))
        destroy(ms_map_remove(&ms_files, MS_KEY(handle)));
}

static int begin_split(const struct ms_call *call, struct ms_file *file, struct ms_staged *staged)
{
    int err = file ? MPI_SUCCESS : ms_file_attach(call->fh, NULL, &file);

    if (!err && file->split)
        err = ms_fail(MPI_ERR_IO, "the file has a split collective in progress; end that first");
    if (!err)
        err = ms_issue_staged(call, file->comm, staged);
    if (err)
        ms_staged_release(staged);
    else
        file->split = staged;
    return err;
}

int ms_call_file(struct ms_call *call)
{
    struct ms_file *file = ms_file_find(call->fh);
    struct ms_comm *comm = file ? file->comm : NULL;
    bool writes = call->verb == MS_SEND;
    struct ms_part part = ms_part_of(writes ? &call->send : &call->recv);
    struct ms_parts parts = {.sends = {&part, writes}, .receives = {&part, !writes}};
    struct ms_staged *staged;

    ms_file_was_accessed = true;
    /* A read may stop at the end of the file, and not every MPI says where. A request is ours on
     * host memory too, so that a wait keeps all accesses in order: see request/staged.c. */
    unsigned flags = MS_STAGE_BOTH_WAYS | (call->timing == MS_NONBLOCKING ? MS_STAGE_ALWAYS : 0);
    int err = ms_staged_begin(call, comm, &parts, flags, &staged);
    if (err || !staged)
        return err ? err : call->forward(call);
    return call->timing == MS_SPLIT ? begin_split(call, file, staged)
                                    : ms_issue_staged(call, comm, staged);
}

int ms_file_end_split(MPI_File handle, void *buf, MPI_Status *status, ms_file_end_fn *end)
{
    struct ms_file *file = ms_file_find(handle);
    struct ms_staged *staged = file ? file->split : NULL;

    if (!staged)
        return end(handle, buf, status);

    void *shadow = staged->call.verb == MS_SEND ? staged->call.send.buf : staged->call.recv.buf;
    int err = ms_staged_finish(staged, end(handle, shadow, &staged->status), status);
    file->split = NULL;
    ms_staged_release(staged);
    return err;
}

void ms_file_close_all(void)
{
    ms_map_clear(&ms_files, destroy);
}
