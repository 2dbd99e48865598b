/* The spill file: shared host memory for large messages whose sends have to complete while their
 * receivers are elsewhere. It is sparse, and holds only what has not been received. */
#ifndef MS_BYPASS_SPILL_H
#define MS_BYPASS_SPILL_H

#include "bypass/segment.h"
#include "device/buffer.h"

/* The sender's calls, on any thread. from is in device memory. */
int ms_spill_write(struct ms_view from, size_t bytes, struct ms_spill *spill);
void ms_spill_free(const struct ms_spill *spill, size_t bytes);
void ms_spill_close(void);

/* The receiver's. */
int ms_spill_read(const struct ms_spill *spill, struct ms_view to, size_t bytes);

#endif
