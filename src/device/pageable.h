/* Pageable staging memory, which any thread may allocate. Fresh pages cost more than copying into
 * them, so the latest large blocks to be released are kept for the next time. */
#ifndef MS_DEVICE_PAGEABLE_H
#define MS_DEVICE_PAGEABLE_H

#include "device/pool.h"

/* A block of no pool, or NULL. */
struct ms_block *ms_pageable_take(size_t bytes);

/* The caller may hold the engine's lock. */
void ms_pageable_release(struct ms_block *block);

/* At the end: frees those that are kept. */
void ms_pageable_close(void);

#endif
