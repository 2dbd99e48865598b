/* The cpu back end: queues are threads, and the copy kernel is a function. */
#ifndef MS_DEVICE_CPU_H
#define MS_DEVICE_CPU_H

#include "device/backend.h"

extern const struct ms_backend ms_backend_cpu;

/* The one cpu device, opened at first use. */
int ms_cpu_device(struct ms_device **device);

/* Does what copy_kernel.cu does, on the calling thread. */
void ms_cpu_kernel(const struct ms_launch *launch);

/* inout = in op inout on host arrays, with the kernels' arithmetic. */
void ms_cpu_combine(enum ms_reduce_type type, enum ms_reduce_op op, const void *in, void *inout,
                    size_t count);

void ms_cpu_await_closed_queues(void);

#endif
