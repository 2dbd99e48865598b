/* Asking the library, and getting every rank's text to rank 0. */

#include "info.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

static char *section_text;
static size_t section_length;

void fail(const char *format, ...)
{
    char message[512];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "mpistream-info: rank %d: %s\n", world_rank, message);
    sleep(1); /* an abort may overtake output on its way to the launcher */
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

void print_fact(const char *label, const char *format, ...)
{
    va_list args;

    printf("%-11s", label);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

struct answer ask(MPI_Comm comm, int rank, const char *key)
{
    struct answer answer = {""};
    MPI_Info info;
    int found;

    MPIX_Comm_describe(comm, rank, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, answer.text, &found);
    MPI_Info_free(&info);
    return answer;
}

FILE *section_open(const char *title)
{
    FILE *section = open_memstream(&section_text, &section_length);

    if (!section)
        fail("no host memory for the report");
    if (world_rank == 0)
        printf("\n%s\n", title);
    return section;
}

static void print_section_of(int rank)
{
    MPI_Status status;
    int length;

    MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_CHAR, &length);
    char *text = memory_host.alloc((size_t)length);
    MPI_Recv(text, length, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    fputs(text, stdout);
    memory_host.free(text);
}

void section_close(FILE *section)
{
    if (fclose(section))
        fail("no host memory for the report");
    if (world_rank == 0) {
        fputs(section_text, stdout);
        for (int rank = 1; rank < world_size; rank++)
            print_section_of(rank);
    } else {
        MPI_Send(section_text, (int)section_length + 1, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    }
    free(section_text);
}
