/* Exports: the program's allocations that neighbours may map.
 *
 * A mapping keeps its memory allocated after the program has freed it, and we do not see that call.
 * So exports have a limit, MPISTREAM_MAP_LIMIT. To make room, those that have been freed or are
 * idle are revoked, but they count until the neighbours have closed their mappings. An allocation
 * whose life the program has declared is exported beyond the limit, until that life ends;
 * but not while the neighbours keep an earlier one that has been freed.
 *
 * Of VMM memory, the pieces that a buffer touches are exported as if they were one allocation. The
 * export holds their handles, and a neighbour that maps them asks the fd server for each. */
#ifndef MS_TRANSPORT_EXPORT_H
#define MS_TRANSPORT_EXPORT_H

#include "device/buffer.h"

enum {
    MS_EXPORTS = 1024
};

/* In the owner's inbox. A neighbour counts its mapping and then checks the id; the owner clears the
 * id and then checks the count. */
struct ms_export_control {
    _Atomic uint64_t id; /* of the rkeys that may be mapped, or 0 */
    atomic_uint mappings;
    atomic_uint version;    /* goes up when a declared export loses its pieces */
    atomic_bool is_revoked; /* mappings are to be closed as soon as they are not in use */
    atomic_bool has_failed; /* a neighbour could not map it, so it is withheld for a while */
};

struct ms_exported;

/* On the program's thread. Leaves rkey->id 0 unless neighbours may map the buffer, and it is
 * contiguous or may have gaps. held, if given, declares its life: it gets a reference or NULL, and
 * the one that it had is released. An rkey that is withheld lacks nothing but its id. */
void ms_export_buffer(const struct ms_buffer *buffer, bool with_gaps, struct ms_exported **held,
                      struct ms_rkey *rkey);

/* On any thread. Takes NULL too. */
void ms_export_release(struct ms_exported *held);

/* Of the exports beyond the limit that neighbours have mapped. */
struct ms_exports_over_limit {
    bool is_mapped;    /* there is one */
    uint64_t ended_at; /* the latest end of one's declared life, or 0 */
};

struct ms_exports_over_limit ms_exports_over_limit(void);

/* Set at each such end, and at that of a graph. Whoever waits for the neighbours clears it. */
extern atomic_bool ms_export_may_have_ended;

/* For the watchdog: revokes VMM memory that the program has unmapped. The second lets go of
 * the pieces of what is revoked. */
void ms_export_check_pieces(void);
void ms_export_release_revoked(void);

/* At the end, when the inbox goes. */
void ms_export_forget_all(void);

#endif
