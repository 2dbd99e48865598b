/* Selection: how the ranks of a communicator of neighbours send each collective the same way, to
 * the MPI or to the node communicator, without a message.
 *
 * Collectives are numbered, and each has a decision of its own. A rank publishes the number that it
 * has entered. One with host memory waits for nobody, and writes only to its own segment. If every
 * rank has host memory, the call is the MPI's. */
#ifndef MS_BYPASS_SELECTION_H
#define MS_BYPASS_SELECTION_H

#include "bypass/comm.h"
#include "call/call.h"

/* Numbers the communicator's next collective. False if the node has no room for its selections. */
bool ms_selection_enter(struct ms_bypass_comm *bypass);

/* Has the next collective get the latest one's number, and this rank's part in its decision. */
static inline void ms_selection_repeat(struct ms_bypass_comm *bypass)
{
    bypass->repeats = true;
}

/* For a collective that has the same result either way: the first rank to get there decides. */
enum ms_selection ms_selection_by_first(struct ms_bypass_comm *bypass, bool has_device_data);

/* For one that does not: it is the node communicator's if all ranks have device memory. Such a rank
 * gets MS_SELECTION_PENDING until it knows, and may enter no other collective meanwhile. */
enum ms_selection ms_selection_by_vote(struct ms_bypass_comm *bypass, bool has_device_data);

void ms_selection_leave(struct ms_bypass_comm *bypass);

#endif
