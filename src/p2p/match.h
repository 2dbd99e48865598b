/* Matches messages with receives, in MPI's order. The engine's lock guards all of it.
 *
 * The tables are keyed by context, so a message may arrive before its communicator exists here. */
#ifndef MS_P2P_MATCH_H
#define MS_P2P_MATCH_H

#include "transport/transport.h"

struct ms_posted {
    struct ms_link link;
    struct ms_pattern pattern;
    uint64_t order;
};

/* A pattern has no wildcard, that for the source, that for the tag, or both. */
enum {
    MS_WILDNESSES = 4
};

/* A message that no receive has taken. It is listed once for each of those. */
struct ms_arrival {
    struct ms_link links[MS_WILDNESSES];
    struct ms_envelope envelope;
    _Alignas(8) char payload[];
};

bool ms_pattern_accepts(const struct ms_pattern *pattern, uint64_t context, int source, int tag);

void ms_match_post(struct ms_posted *posted);
void ms_match_withdraw(struct ms_posted *posted);

/* Removes and gives the earliest posted receive that accepts the message, or NULL. */
struct ms_posted *ms_match_receive(const struct ms_envelope *envelope);
bool ms_match_has_receive(const struct ms_envelope *envelope);

/* Keeps a copy of a message. False without memory for it. */
bool ms_match_keep(const struct ms_envelope *envelope, const void *payload);

/* The earliest kept message that the pattern accepts, and that comes after the given one, if any.
 */
struct ms_arrival *ms_match_find(const struct ms_pattern *pattern, const struct ms_arrival *after);

/* The caller then frees it. */
void ms_match_remove(struct ms_arrival *arrival);

void ms_match_close(void);

#endif
