/* Requests that the program has freed while they were active.
 *
 * It learns from some later call that their operations are over, and then their data has to be
 * there. So every such call ends by serving them: see catch_up.h. */
#ifndef MS_REQUEST_FREED_H
#define MS_REQUEST_FREED_H

#include "request/request.h"

extern atomic_size_t ms_freed_count;

/* Takes the request, and destroys it once it is done. */
void ms_freed_add(struct ms_request *request, enum ms_remainder remainder);

void ms_freed_progress(void);

/* For MPI_Finalize: completes the sends, and the receives that a neighbour's send matches. */
void ms_freed_close(void);

#endif
