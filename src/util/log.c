/* The logger. */
#include "config.h"

#include "util/log.h"

#include <stdarg.h>
#include <stdio.h>

int ms_world_rank = -1;

void ms_warn(const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (ms_world_rank < 0)
        fprintf(stderr, "mpistream: %s\n", text);
    else
        fprintf(stderr, "mpistream: rank %d: %s\n", ms_world_rank, text);
}
