/* Both sides of an rkey of VMM memory, whose export is the owner's process id. */
#include "config.h"

#include "transport/vmm_share.h"

#include <string.h>
#include <unistd.h>

#include "transport/endpoint.h"
#include "util/error.h"
#include "util/log.h"

/* Where exports fail, it costs less to find that out here than in a peer, with a message under way.
 */
static int prepare_to_serve(struct ms_device *device, const struct ms_vmm_pieces *pieces,
                            ms_open_piece_fn *open_piece)
{
    const struct ms_vmm_ops *vmm = device->ops->vmm;
    ms_vmm_handle handle;
    int fd;

    if (ms_endpoints_span_networks || !ms_fd_server_start(open_piece))
        return ms_fail(MPI_ERR_OTHER, "no socket can pass descriptors to every neighbour, which "
                                      "takes one network namespace and a user other than nobody");
    int err = vmm->retain(device, pieces->items, &handle);
    if (err)
        return err;
    if (!(err = vmm->share(device, handle, &fd)))
        close(fd);
    vmm->release(device, handle);
    return err;
}

void ms_vmm_rkey(const struct ms_memory *range, const struct ms_vmm_pieces *pieces,
                 ms_open_piece_fn *open_piece, struct ms_rkey *rkey)
{
    static atomic_bool has_explained;
    int32_t owner = getpid();

    *rkey = (struct ms_rkey){.id = range->id,
                             .base = (uintptr_t)range->base,
                             .size = range->size,
                             .device = (uintptr_t)range->device,
                             .backend = (uint16_t)range->device->ops->index,
                             .is_vmm = true};
    memcpy(&rkey->export, &owner, sizeof owner);
    if (!prepare_to_serve(range->device, pieces, open_piece))
        return;

    const char *cause = ms_error_forget();
    if (!atomic_exchange(&has_explained, true))
        ms_info("peers cannot map the VMM memory at %p: %s", (void *)range->base, cause);
    rkey->id = 0;
}

/* Maps the piece that follows the first *mapped bytes, and counts it. */
static int import_next(struct ms_device *device, const struct ms_rkey *rkey, char *at,
                       size_t *mapped)
{
    struct ms_piece_name name = {rkey->id, rkey->control, rkey->base + *mapped};
    uint64_t bytes;
    int32_t owner;
    int fd;

    memcpy(&owner, &rkey->export, sizeof owner);
    int err = ms_fd_server_fetch_piece(owner, &name, &fd, &bytes);
    if (err)
        return err;
    err = device->ops->vmm->map(device, fd, at + *mapped, bytes);
    close(fd);
    *mapped += err ? 0 : bytes;
    return err;
}

int ms_vmm_import(struct ms_device *device, const struct ms_rkey *rkey, char **at)
{
    size_t mapped = 0;

    int err = device->ops->vmm->reserve(device, rkey->size, (void **)at);
    if (err)
        return err;
    while (!err && mapped < rkey->size)
        err = import_next(device, rkey, *at, &mapped);
    if (err)
        device->ops->vmm->unmap(device, *at, mapped, rkey->size);
    return err;
}
