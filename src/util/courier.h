/* Shared files for processes in user namespaces of their own, as Apptainer makes them. Those cannot
 * look into each other's /proc, so each has a thread that hands its files to the same user. */
#ifndef MS_UTIL_COURIER_H
#define MS_UTIL_COURIER_H

#include "util/shared.h"

void ms_courier_start(void);

/* The file from its owner's courier, or -1. */
int ms_courier_fetch(const struct ms_shared_name *name);

#endif
