/* How kernels reach memory that others write, and agree within a block. On the cpu back end a block
 * is one thread, and the library defines these. */
#ifndef MPISTREAM_DEVICE_PRIMITIVES_H
#define MPISTREAM_DEVICE_PRIMITIVES_H

#include "types.h"

/* ---- For any one thread. Words are read and written whole, and past the thread's cache. ---- */

MS_SHARED_CODE uint64_t ms_peek(const uint64_t *word);
MS_SHARED_CODE void ms_poke(uint64_t *word, uint64_t value);
MS_SHARED_CODE void ms_peek_two(const void *words, uint64_t *first, uint64_t *second);
MS_SHARED_CODE void ms_poke_two(void *words, uint64_t first, uint64_t second);
/* Atomic among the device's threads. False unless the word had the old value. */
MS_SHARED_CODE bool ms_replace(uint64_t *word, uint64_t old, uint64_t value);

/* Up to a vector, at any address. */
MS_SHARED_CODE struct ms_vector ms_read_bytes(uint64_t at, unsigned bytes);
MS_SHARED_CODE void ms_write_bytes(uint64_t at, unsigned bytes, struct ms_vector vector);
/* Likewise, of whole words. Any count over a vector is taken for one, and any below 0 for 0. */
MS_SHARED_CODE struct ms_vector ms_read_words(uint64_t at, int bytes);
MS_SHARED_CODE void ms_write_words(uint64_t at, int bytes, struct ms_vector vector);

/* Gives the last operand op (... op the first). */
MS_SHARED_CODE struct ms_vector ms_fold(int type, int op, const struct ms_vector *operands,
                                        unsigned count);
/* Gives operand op sum, for any type but the halves, whose sums are wider. */
MS_SHARED_CODE struct ms_vector ms_fold_in(int type, int op, struct ms_vector operand,
                                           struct ms_vector sum);

/* Orders what the block did before its last ms_sync(), too, with what this thread does next. */
MS_SHARED_CODE void ms_fence(bool beyond_device);
MS_SHARED_CODE void ms_pause(bool is_first);
/* True for a moment in about each millisecond. */
MS_SHARED_CODE bool ms_clock_strikes(void);

/* ---- For the block ---- */

MS_SHARED_CODE struct ms_tile ms_whole_block(void);
MS_SHARED_CODE void ms_sync(void);
MS_SHARED_CODE bool ms_any(bool claim); /* also a ms_sync() */

#ifdef __CUDACC__
#include "primitives.cuh"
#endif

#endif
