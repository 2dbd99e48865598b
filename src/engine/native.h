/* When device memory may be handed to a CUDA-aware MPI.
 *
 * Such an MPI makes copies of its own, which can be stuck while a stream waits, and with them the
 * progress thread that the stream waits for. */
#ifndef MS_ENGINE_NATIVE_H
#define MS_ENGINE_NATIVE_H

#include "device/buffer.h"

enum ms_cuda_support {
    MS_UNASKED,
    MS_UNAWARE,
    MS_AWARE_IN_MESSAGES,
    MS_AWARE
};

/* Asks the MPI the first time, about a buffer in cudaMalloc memory. */
enum ms_cuda_support ms_native_cuda_support(const struct ms_buffer *buffer);

/* Whether no stream can wait while an operation that starts now is under way. blocks says that its
 * thread waits for it. */
bool ms_native_is_safe(bool blocks);

/* Whether a message to or from another node goes straight through the MPI. Without may_ask, only if
 * that has been asked before. */
bool ms_native_takes_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks,
                          bool may_ask);

#endif
