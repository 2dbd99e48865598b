/* Gives a matched request the memory through which kernels use it: see mpistream_device/prequest.h.
 * These are for the program's threads. */
#ifndef MS_MATCHED_PREQUEST_H
#define MS_MATCHED_PREQUEST_H

#include "matched/matched.h"

enum {
    MS_MOST_DIRECT_BYTES = 16 << 20,    /* of a message, whose receiver has room for two */
    MS_MOST_PREQUEST_BYTES = 256 << 20, /* of partitions, and of what a proxy stages */
    MS_MOST_PARTITIONS = 1 << 20
};

/* Why no kernel can use the request, as a failure; or MPI_SUCCESS. */
int ms_prequest_check(const struct ms_matched *matched);

/* Whether this side could take the direct route. */
bool ms_prequest_may_be_direct(const struct ms_matched *matched);

/* The first steps on that route: allocates the inbox. A receive gives its sender's partitions. */
int ms_prequest_open_direct(struct ms_matched *matched, int sent_partitions);

/* Then maps the block of a peer, whose inbox starts so far into that. False if that fails. */
bool ms_prequest_connect(struct ms_matched *matched, int index, const struct ms_rkey *rkey,
                         uint32_t inbox_offset);

/* In place of those two. Both lanes are in pinned memory, and have no data for a host buffer. */
int ms_prequest_open_proxied(struct ms_matched *matched);

/* The last step on either route. */
int ms_prequest_upload(const struct ms_matched *matched);

/* At any step. */
void ms_prequest_close(struct ms_matched *matched);

#endif
