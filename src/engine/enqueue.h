/* Puts gates on a stream. */
#ifndef MS_ENGINE_ENQUEUE_H
#define MS_ENGINE_ENQUEUE_H

#include "engine/gate.h"

/* For an enqueue call of the program's that does not ask for its place by a communicator. */
void ms_enqueue_begin(void);

/* Where an enqueue call on the communicator, which may be NULL, goes. Inside a group it fails,
 * unless the call is a message's. */
int ms_enqueue_place(struct ms_comm *comm, bool is_message, struct ms_place *place);

/* Enqueues one gate for the entries, preparing the tasks that it starts. The gate takes references
 * of its own. */
int ms_enqueue_gate(const struct ms_gate_spec *spec);

/* Likewise, unless the place is grouped: then the group gets the entries. */
int ms_enqueue(struct ms_stream *stream, const struct ms_place *place,
               const struct ms_entry *entries, size_t count, enum ms_goal goal);

#endif
