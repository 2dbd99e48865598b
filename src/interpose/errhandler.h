/* The relays that the MPI gets in place of the program's error handlers. A relay drops the error of
 * an enqueued call, which the program gets later, and defers its handler while the MPI is locked.
 */
#ifndef MS_INTERPOSE_ERRHANDLER_H
#define MS_INTERPOSE_ERRHANDLER_H

#include <stddef.h>

/* Stands for the handler of any kind of object. */
typedef void ms_errhandler_function(void);

/* Replaces a handler, whose handle has so many bytes, by its relay. */
int ms_errhandler_relay(ms_errhandler_function **function, size_t handle_bytes);

/* Says that this thread's latest handler gets an object of the C++ bindings, and not a handle. */
void ms_errhandler_note_cxx(void);

#endif
