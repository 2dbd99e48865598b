/* What a CUDA-aware MPI is given as it is. */
#ifndef MS_STAGED_AWARE_H
#define MS_STAGED_AWARE_H

#include "staged/staged.h"

/* Whether the MPI should get the operation's device buffers, in place of shadows. */
bool ms_aware_takes(const struct ms_staged *staged, const struct ms_parts *parts);

#endif
