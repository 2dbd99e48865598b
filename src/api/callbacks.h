/* The program's callbacks that the library has a say in. */
#ifndef MS_API_CALLBACKS_H
#define MS_API_CALLBACKS_H

/* Deletes the program's attributes of MPI_COMM_SELF, newest first, as MPI_Finalize is about to. By
 * then some MPIs are no longer thread-safe, and the callbacks could not use stream communicators.
 */
int ms_callbacks_delete_self_attributes(void);

/* Frees the keyvals that the program has freed. */
void ms_callbacks_close(void);

#endif
