/* Gates that the copy kernel cannot serve: the device has no kernels, or the stream is a cpu stream
 * and the tasks use a GPU's memory. When the stream gets there, a thread makes the legacy calls.
 *
 * A cpu stream's own thread does that. Any other stream waits for its escort, a queue of the cpu
 * back end, and from then on all its gates go that way. */
#ifndef MS_ENGINE_ESCORT_H
#define MS_ENGINE_ESCORT_H

#include "engine/gate.h"

/* Takes the gate, whose tasks are not prepared. */
int ms_escort(struct ms_gate *gate, const struct ms_place *place);

#endif
