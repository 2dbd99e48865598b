/* Files that have a stream, or a split collective on device memory in progress. */
#ifndef MS_DISPATCH_FILE_H
#define MS_DISPATCH_FILE_H

#include "comm/comm.h"
#include "device/memory.h"

extern struct ms_map ms_files;

/* By this thread, through the library. One of our own may have, in a callback of the program's. */
extern _Thread_local bool ms_file_was_accessed;

static inline struct ms_file *ms_file_find(MPI_File handle)
{
    return ms_map_get(&ms_files, MS_KEY(handle));
}

static inline bool ms_file_may_be_ours(MPI_File handle)
{
    return ms_file_find(handle) || ms_memory_has_devices();
}

/* comm may be NULL. */
int ms_file_attach(MPI_File handle, struct ms_comm *comm, struct ms_file **file);
void ms_file_detach(MPI_File handle);

/* Ends a split collective with the MPI's call for that. */
typedef int ms_file_end_fn(MPI_File handle, void *buf, MPI_Status *status);
int ms_file_end_split(MPI_File handle, void *buf, MPI_Status *status, ms_file_end_fn *end);

void ms_file_close_all(void);

#endif
