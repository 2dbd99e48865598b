/* The predefined type that a derived one is made of. */
#ifndef MS_RMA_ELEMENT_H
#define MS_RMA_ELEMENT_H

#include <mpi.h>

/* Of a valid type that is not empty. Fails if it is made of several, or of another than *element,
 * unless that is MPI_DATATYPE_NULL. */
int ms_element_find(MPI_Datatype type, MPI_Datatype *element);

#endif
