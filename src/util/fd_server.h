/* Shared files for processes in user namespaces of their own, as Apptainer makes them. Those cannot
 * look into each other's /proc, so each has a thread that hands its files to the same user. */
#ifndef MS_UTIL_FD_SERVER_H
#define MS_UTIL_FD_SERVER_H

#include "util/shared.h"

void ms_fd_server_start(void);

/* The file from its owner's file server, or -1. */
int ms_fd_server_fetch(const struct ms_shared_name *name);

#endif
