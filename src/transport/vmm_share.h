/* How the pieces of VMM memory get from their owner to a neighbour: one descriptor at a time, which
 * the owner's fd server makes when it is asked. */
#ifndef MS_TRANSPORT_VMM_SHARE_H
#define MS_TRANSPORT_VMM_SHARE_H

#include "device/vmm.h"
#include "util/fd_server.h"

/* Like ms_memory_rkey(), for a range of these pieces. Has the fd server call open_piece. */
void ms_vmm_rkey(const struct ms_memory *range, const struct ms_vmm_pieces *pieces,
                 ms_open_piece_fn *open_piece, struct ms_rkey *rkey);

/* Maps an rkey's pieces side by side. Safe on the progress thread. */
int ms_vmm_import(struct ms_device *device, const struct ms_rkey *rkey, char **at);

#endif
