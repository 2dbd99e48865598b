/* The receives of a communicator that are enqueued but not started, by what they accept. With the
 * engine's lock. */
#ifndef MS_P2P_EXPECTED_H
#define MS_P2P_EXPECTED_H

#include "comm/comm.h"

struct ms_expected {
    uint64_t context;
    struct ms_map counts; /* by source and tag, each of which may be its wildcard */
    int err;
};

/* The caller destroys it, also after a failure. */
int ms_expected_gather(const struct ms_comm *comm, struct ms_expected *expected);
void ms_expected_destroy(struct ms_expected *expected);

/* Whether one of them could match such a message. */
bool ms_expected_could_match(struct ms_expected *expected, int source, int tag);

/* For a sender's messages in order: whether those that name it are enough to take this one too. */
bool ms_expected_take(struct ms_expected *expected, int source, int tag);

#endif
