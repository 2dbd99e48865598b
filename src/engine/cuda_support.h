/* Whether the MPI, as it is configured in this run, can take device memory. */
#ifndef MS_ENGINE_CUDA_SUPPORT_H
#define MS_ENGINE_CUDA_SUPPORT_H

/* Each gives NULL, or why the MPI cannot or might not. The first needs an address in cudaMalloc
 * memory. The second is for an MPI that takes messages. */
const char *ms_cuda_support_check_messages(const void *at);
const char *ms_cuda_support_check_collectives(void);

#endif
