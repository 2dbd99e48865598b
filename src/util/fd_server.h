/* A thread that hands file descriptors to processes of the same user, which takes no privilege. It
 * serves what cannot be opened through /proc: the pieces of VMM memory, and shared files where
 * processes are in user namespaces of their own, as Apptainer makes them. */
#ifndef MS_UTIL_FD_SERVER_H
#define MS_UTIL_FD_SERVER_H

#include "util/shared.h"

/* The piece that begins at an address, in the export that has this id and number. */
struct ms_piece_name {
    uint64_t id, number, base;
};

/* Runs on the server's thread. Gives a descriptor, which the server closes, or -1. */
typedef int ms_open_piece_fn(const struct ms_piece_name *name, uint64_t *bytes);

/* True if the server runs. open_piece may be NULL, and then stays what it was. */
bool ms_fd_server_start(ms_open_piece_fn *open_piece);

/* The file from its owner's server, or -1. */
int ms_fd_server_fetch(const struct ms_shared_name *name);

/* Waits for at most a second. */
int ms_fd_server_fetch_piece(int32_t owner, const struct ms_piece_name *name, int *fd,
                             uint64_t *bytes);

#endif
