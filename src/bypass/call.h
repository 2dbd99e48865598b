/* Point-to-point calls with device memory or a stream, on a communicator with a circle. comm, if
 * given, has the stream. */
#ifndef MS_BYPASS_CALL_H
#define MS_BYPASS_CALL_H

#include "bypass/passage.h"

/* False for a call that the staged route serves as well. */
bool ms_bypass_takes(struct ms_circle *circle, const struct ms_call *call);

int ms_bypass_run(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm);

/* For a nonblocking or a persistent call: its passages, the receive first. The caller frees them,
 * also after a failure. */
int ms_bypass_issue(struct ms_call *call, struct ms_circle *circle, struct ms_comm *comm,
                    struct ms_passage *passages[2]);

/* Starts persistent passages, in order, with one launch for their copies. */
int ms_bypass_start(struct ms_passage *const *passages, size_t count);

#endif
