/* --bind-gpu. */

#ifndef MS_TOOLS_RUN_BIND_H
#define MS_TOOLS_RUN_BIND_H

/* Makes this rank's GPU CUDA's device 0, or exits with the reason why it cannot. */
void bind_gpu(void);

#endif
