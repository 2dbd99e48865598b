/* Device memory in a window of the MPI's own. The MPI exposes a public copy in host memory, and
 * synchronization calls reconcile the two, as in the standard's separate memory model. No other
 * rank needs to know. */
#ifndef MS_RMA_MIRROR_H
#define MS_RMA_MIRROR_H

#include "device/buffer.h"

struct ms_mirror {
    struct ms_view private;
    size_t bytes;
    char *public;
    bool owns_public;
    char *agreed; /* what both held when they were last reconciled */
};

/* Makes a public copy of the memory, unless given one that the MPI has allocated. Peers may be
 * writing that already, so then it is the memory, which holds nothing yet, that is made to match.
 */
int ms_mirror_create(const struct ms_buffer *memory, char *public, struct ms_mirror **mirror);

/* Takes NULL too. */
void ms_mirror_destroy(struct ms_mirror *mirror);

/* Gives each copy the bytes that have changed in the other. Unless the caller publishes, it does so
 * only if the public copy has changed. Takes NULL too. name is the call's. */
int ms_mirror_reconcile(struct ms_mirror *mirror, const char *name, bool publishes);

#endif
