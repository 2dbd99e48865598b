/* What the imports of the loaded objects say that the program may do. */
#ifndef MS_INTERPOSE_NEEDS_H
#define MS_INTERPOSE_NEEDS_H

#include <stdbool.h>

struct ms_needs {
    bool streams;
    const char *threads;   /* why it may need the progress thread to call the MPI, or NULL */
    char wire_format[200]; /* why its traffic has to stay as the MPI knows it, or empty */
};

void ms_needs_find(struct ms_needs *needs);

#endif
