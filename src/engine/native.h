/* When device memory may be handed to a CUDA-aware MPI. Such an operation is called native.
 *
 * The MPI makes copies of its own, which can be stuck while a stream waits, and with them the
 * progress thread that the stream waits for. So once the program has a stream, or from the start if
 * it imports the calls for one, only operations that no enqueue call can overtake are native. Its
 * first enqueue call ends that too, and first sees those through that are under way. */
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

/* Whether an operation that starts now may be native. blocks says that its thread waits for it. */
bool ms_native_is_allowed(bool blocks);

/* Whether an enqueue call could come while such an operation is under way. Then these two enclose
 * it, unless the first finds that it is no longer allowed. */
bool ms_native_may_be_overtaken(bool blocks);
bool ms_native_begin(struct ms_device *device, bool blocks);
void ms_native_end(void);

/* The MPI's request for an operation that has begun. Its owner and a first enqueue call may both
 * test it, and whichever finds it complete ends the operation. */
struct ms_native_request {
    struct ms_link link;
    _Atomic enum {
        MS_NATIVE_INACTIVE,
        MS_NATIVE_ACTIVE,
        MS_NATIVE_BUSY /* active, and one thread is in the MPI with it */
    } state;
    MPI_Request handle;
    MPI_Status status;
    int code;
};

void ms_native_request_activate(struct ms_native_request *request);
bool ms_native_request_test(struct ms_native_request *request);
int ms_native_request_cancel(struct ms_native_request *request);
void ms_native_request_free(struct ms_native_request *request);

/* For the first enqueue call. It waits for a second at most, since peers may be waiting for it. */
void ms_native_withdraw(void);

/* Whether a message to or from another node is likely to go straight through the MPI. */
bool ms_native_suits_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks);

/* With the engine's lock: whether it does. Sets *has_begun if it needs ms_native_end(). */
bool ms_native_takes_bulk(const struct ms_buffer *buffer, const struct ms_rkey *rkey, bool blocks,
                          bool *has_begun);

#endif
