/* Bringing the library up and down. */
#ifndef MS_API_INIT_H
#define MS_API_INIT_H

/* Starts the library, unless that has been done. MPI must be running. */
int ms_init(void);

#endif
