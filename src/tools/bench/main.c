/* mpistream-bench: time the library beside what users can do without it. */

#include "config.h"

#include "bench.h"

#include <stdlib.h>

const struct command commands[] = {
    {"steps", "time per step, by operation, size and method (the default)", steps_run},
    {"overhead", "what the library adds to host-buffer calls on a plain communicator",
     overhead_run},
    {"memory", "extra device memory of an enqueued allreduce (default size: 1G)", memory_run},
    {"thrift", "cost of idling, of 400 communicators, and of 10,000 requests", thrift_run},
    {0},
};

/* --help works without a launcher, so this asks the launcher, if any, rather than MPI. */
static bool is_first_rank(void)
{
    const char *rank = getenv("PMI_RANK");

    if (!rank)
        rank = getenv("PMIX_RANK");
    return !rank || strtol(rank, NULL, 10) == 0;
}

int main(int argc, char **argv)
{
    struct options options;
    enum verdict verdict = options_parse(argc, argv, &options);

    if (verdict == OPTIONS_RUN)
        return options.command->run(&options) ? EXIT_SUCCESS : EXIT_FAILURE;

    /* Every rank complains: a launcher may kill the others as soon as one has failed. */
    if (verdict == OPTIONS_BAD) {
        fprintf(stderr, "mpistream-bench: %s; see --help\n", options.problem);
        return 2;
    }
    if (!is_first_rank())
        return EXIT_SUCCESS;
    if (verdict == OPTIONS_HELP)
        options_print_help();
    else
        puts("mpistream-bench " PACKAGE_VERSION ", for " MS_MPI_SONAME);
    return EXIT_SUCCESS;
}
