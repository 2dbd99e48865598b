/* Turns an MPI datatype into the words of locate.h. */
#ifndef MS_DATATYPE_FLATTEN_H
#define MS_DATATYPE_FLATTEN_H

#include "datatype/layout.h"

/* Fills a zeroed layout. The caller frees layout->words, also after a failure. */
int ms_flatten(MPI_Datatype type, struct ms_layout *layout);

#endif
