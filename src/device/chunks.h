/* Copies between a view and a place that only system calls reach, through a chunk of host memory.
 */
#ifndef MS_DEVICE_CHUNKS_H
#define MS_DEVICE_CHUNKS_H

#include "device/buffer.h"

/* Empties or fills the chunk, which stands for the view's bytes from offset on. */
typedef int ms_chunk_fn(void *arg, char *chunk, size_t offset, size_t bytes);

int ms_chunks_out(struct ms_view from, size_t bytes, ms_chunk_fn *empty, void *arg);
int ms_chunks_in(struct ms_view to, size_t bytes, ms_chunk_fn *fill, void *arg);

#endif
