/* Decides what a CUDA-aware MPI is left to do by itself. */
#ifndef MS_STAGED_NATIVE_H
#define MS_STAGED_NATIVE_H

#include "staged/staged.h"

/* Whether the MPI should get the operation's device buffers as they are. */
bool ms_native_suits(const struct ms_staged *staged);

#endif
