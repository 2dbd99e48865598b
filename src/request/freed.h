/* Requests that the program has freed while they were active, and buffered sends.
 *
 * It learns from some later call that their operations are over, and then their data has to be
 * there. So every such call ends by serving them: see catch_up.h. */
#ifndef MS_REQUEST_FREED_H
#define MS_REQUEST_FREED_H

#include "request/request.h"

extern atomic_size_t ms_freed_count;

/* Takes the request, and destroys it once it is done. */
void ms_freed_add(struct ms_request *request, enum ms_remainder remainder);

/* Completes the receives whose sends are complete. */
void ms_freed_progress(void);

/* For the engine's waits: gives a turn to some of its tasks, which peers may be waiting for. */
void ms_freed_serve_tasks(void);

/* For the end: these complete the sends, and the receives that a peer's send matches. The first is
 * for those that the MPI matches, and the second for tasks and all that is enqueued. */
void ms_freed_close_in_mpi(void);
void ms_freed_close_tasks(void);

#endif
