/* What a CUDA-aware MPI is given as it is: see engine/native.h. */
#ifndef MS_STAGED_AWARE_H
#define MS_STAGED_AWARE_H

#include "staged/staged.h"

/* Decides whether the MPI gets the call's device buffers in place of shadows. True if the library
 * then has no more to do with it, which is never so if it keeps the request. Otherwise it may have
 * made the operation native, or a persistent one able to be. */
bool ms_aware_takes(struct ms_staged *staged, const struct ms_call *call,
                    const struct ms_parts *parts, bool keeps);

/* Decides the same for one start of a persistent message. */
void ms_aware_decide_start(struct ms_staged *staged);

/* After the MPI has started a native operation's request. */
void ms_aware_has_started(struct ms_staged *staged);

#endif
