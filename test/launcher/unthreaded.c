/* A program with no use for streams, which prints the MPI's real thread level. The build may name
 * two more calls for it to import. */
#include <stdio.h>

#include <mpi.h>

#ifdef FIRST
void (*imports[])(void) = {(void (*)(void))FIRST, (void (*)(void))SECOND};
#endif

int main(void)
{
    int level;

    MPI_Init(NULL, NULL);
    PMPI_Query_thread(&level);
    puts(level == MPI_THREAD_MULTIPLE ? "raised" : "left");
    return MPI_Finalize();
}
