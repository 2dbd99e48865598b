/* A signpost: how the ranks of a whole circle send each collective the same way, to the MPI or to
 * the twin, without a message and without waiting for each other.
 *
 * Collectives are numbered. Those from the signpost's first to its end are the MPI's, and all
 * others the twin's. A rank publishes the number that it has entered, and then reads the bounds.
 * One that wants the other way may move a bound, if that changes nothing that anyone has read or
 * has yet to read. So the first rank at a collective decides, and ranks that keep wanting the same
 * way write only to their own memory. */
#ifndef MS_BYPASS_SIGNPOST_H
#define MS_BYPASS_SIGNPOST_H

#include "bypass/circle.h"

/* Enters the circle's next collective. True if that is the twin's. */
bool ms_signpost_enter(struct ms_circle *circle, bool has_device_data, bool reduces);

void ms_signpost_leave(struct ms_circle *circle);

#endif
