/* NCCL, loaded at run time. */
#ifndef MS_NCCL_LIBRARY_H
#define MS_NCCL_LIBRARY_H

#include "nccl/abi.h"

/* Filled once ms_nccl_load() has succeeded. */
extern struct ms_nccl_calls ms_nccl;

int ms_nccl_load(void);

/* Describes a result, if it is a failure, and gives its error class. */
int ms_nccl_result(int result, const char *doing);

#endif
