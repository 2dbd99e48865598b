/* The cpu back end: queues are threads, and the copy kernel is a function. */
#ifndef MS_DEVICE_CPU_H
#define MS_DEVICE_CPU_H

#include "device/backend.h"

extern const struct ms_backend ms_backend_cpu;

/* The one cpu device, opened at first use. */
struct ms_device *ms_cpu_device(void);

/* Whether the thread's kernel is the one that, on a GPU, has no code for reductions. */
extern _Thread_local bool ms_cpu_is_plain_copy;

/* Do what the kernels of these names do, on the calling thread. */
void ms_cpu_kernel(const struct ms_launch *launch);
void ms_cpu_attempt(const struct ms_attempt *attempt);
void ms_cpu_run_prequests(const struct ms_prequest_launch *launch);

/* What the first two share. origin is what the offsets of inline bytes count from. */
void ms_cpu_run_move(const struct ms_move *move, const void *origin);
void ms_cpu_ring(const struct ms_doorbell_view *doorbell, uint32_t state);
void ms_cpu_serve(const struct ms_slot_view *slot, uint64_t patience);

/* inout = in op inout on host arrays, with the kernels' arithmetic. */
void ms_cpu_combine(enum ms_reduce_type type, enum ms_reduce_op op, const void *in, void *inout,
                    size_t count);

/* The same for a whole reduction. */
void ms_cpu_reduce(const struct ms_reduction *reduction);

/* Likewise for one vector of a type without padding: the last operand op (... op the first). */
struct ms_vector ms_cpu_fold(enum ms_reduce_type type, enum ms_reduce_op op,
                             const struct ms_vector *operands, unsigned count);

/* The part of those for half precision. at has the addresses, as the host can use them. */
void ms_cpu_reduce_halves(const struct ms_reduction *reduction, char *const *at);

void ms_cpu_await_closed_queues(void);

#endif
