/* Memory shared within a node. The files have no name, so they vanish with their processes however
 * those end, and only the same user can open them, through /proc. */
#ifndef MS_UTIL_SHARED_H
#define MS_UTIL_SHARED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ms_shared_name {
    int32_t pid, fd;
    uint64_t inode; /* tells the file from one that a process in another container has there */
};

/* The creator keeps name->fd open for as long as others may open the file. */
int ms_shared_create_labelled(const char *label, size_t bytes, struct ms_shared_name *name);

static inline int ms_shared_create(size_t bytes, struct ms_shared_name *name)
{
    return ms_shared_create_labelled("mpistream", bytes, name);
}

/* ftruncate, without the signal that ends a process past its limit on the size of files. */
int ms_shared_resize(int fd, size_t bytes);

/* Looks for a file of this label and size, and of this user, among those that a process has open.
 */
bool ms_shared_find(int32_t pid, const char *label, size_t bytes, struct ms_shared_name *name);

int ms_shared_open(const struct ms_shared_name *name, int *fd);
int ms_shared_map(const struct ms_shared_name *name, size_t bytes, void **at);

#endif
