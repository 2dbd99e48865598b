/* Matches requests with their other sides, and has each pair agree on a route.
 *
 * A side sends its peers an offer, and gets theirs. That of a send has its tag, and is matched as
 * its message would be; the receive then answers. Each side maps what it has been offered, and all
 * vote on the direct route. */
#ifndef MS_MATCHED_HANDSHAKE_H
#define MS_MATCHED_HANDSHAKE_H

#include "matched/matched.h"

/* Returns when all are through, each by itself. One that has failed has that in its error. */
int ms_handshake_all(struct ms_matched *const *sides, size_t count);

#endif
