/* The logger. */
#include "config.h"

#include "util/log.h"

#include <stdarg.h>
#include <stdio.h>

int ms_world_rank = -1;

/* fprintf() would write a long line in pieces, between which those of other ranks get. */
void ms_warn(const char *format, ...)
{
    char text[1024];
    char line[sizeof text + sizeof "mpistream: rank 2147483647: \n"];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (ms_world_rank < 0)
        snprintf(line, sizeof line, "mpistream: %s\n", text);
    else
        snprintf(line, sizeof line, "mpistream: rank %d: %s\n", ms_world_rank, text);
    fputs(line, stderr);
}
