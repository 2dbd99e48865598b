/* What the imports of the loaded objects say that the program may do. */
#ifndef MS_INTERPOSE_NEEDS_H
#define MS_INTERPOSE_NEEDS_H

#include <stdbool.h>

struct ms_needs {
    bool streams, may_load_streams;
    const char *threads; /* why it may need the progress thread to call the MPI, or NULL */
};

struct ms_needs ms_needs_find(void);

#endif
