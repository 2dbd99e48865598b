/* MPICH's asynchronous things. */
#ifndef MS_API_ASYNC_H
#define MS_API_ASYNC_H

/* Makes progress in the MPI, and if it has such things, polls them on this thread. */
int ms_async_progress(void);

#endif
