/* Which MPI a program will load. */

#ifndef MS_TOOLS_RUN_LINKAGE_H
#define MS_TOOLS_RUN_LINKAGE_H

#include <stdbool.h>
#include <stddef.h>

/* True if program, found as execvp() would, links an MPI, itself or through a library, and not
 * the one whose soname is ours. Then other names it. Scripts and programs that open their MPI
 * at run time give false. */
bool linkage_has_other_mpi(const char *program, const char *ours, size_t size, char *other);

#endif
