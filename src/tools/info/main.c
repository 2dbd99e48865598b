/* mpistream-info: what the library finds on this machine, and whether its routes work. */

#include "config.h"

#include "info.h"

#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    EXIT_USAGE = 2
};

int world_rank, world_size;

static const char usage[] =
    "Usage: [mpiexec -n N] mpistream-info [--check] [--memory KIND] [--gpu N]\n"
    "Print the library's version, MPI, driver, GPUs and settings, and each rank's host, cores and\n"
    "GPU. With several ranks, send checked data from each to each, and print the routes it took.\n"
    "\n"
    "  --check        time each kind of pair instead, and say what would mend a slow route;\n"
    "                 this takes under a minute on any number of ranks\n"
    "  --memory KIND  what to send (default: cuda on ranks that have a GPU, otherwise host):\n"
    "                   cuda     cudaMalloc memory, on a CUDA stream\n"
    "                   host     host memory, on a cpu stream\n"
    "                   guarded  the device memory of a cpu stream, which needs no GPU\n"
    "  --gpu N        use this device on every rank (default: a node's ranks take them in turn)\n"
    "  --help         print this text\n"
    "  --version      print the version and the MPI, without starting the MPI\n"
    "\n"
    "The exit status is 1 if a transfer failed, and 2 for a bad command line.\n";

struct choices {
    const char *memory; /* empty if not given */
    int gpu;            /* negative if not given */
    bool checks;
};

static int parse_gpu(const char *text)
{
    char *end;
    long ordinal = strtol(text, &end, 10);

    if (end == text || *end || ordinal < 0 || ordinal > INT_MAX)
        errx(EXIT_USAGE, "--gpu takes a device's number, not '%s'", text);
    return (int)ordinal;
}

static struct choices parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"check", no_argument, NULL, 'c'},     {"memory", required_argument, NULL, 'm'},
        {"gpu", required_argument, NULL, 'g'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},   {0},
    };
    const char *kind = "";
    int gpu = -1;
    bool checks = false;

    for (int key; (key = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (key) {
        case 'c':
            checks = true;
            break;
        case 'm':
            kind = optarg;
            if (strcmp(kind, "cuda") != 0 && strcmp(kind, "host") != 0 &&
                strcmp(kind, "guarded") != 0)
                errx(EXIT_USAGE, "unknown memory '%s': use cuda, host or guarded", kind);
            break;
        case 'g':
            gpu = parse_gpu(optarg);
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        case 'V':
            puts("mpistream-info " PACKAGE_VERSION ", for " MS_MPI_SONAME);
            exit(EXIT_SUCCESS);
        default:
            errx(EXIT_USAGE, "see --help for the options");
        }
    }
    if (optind < argc)
        errx(EXIT_USAGE, "unexpected argument '%s'; see --help", argv[optind]);
    return (struct choices){kind, gpu, checks};
}

static void print_software(void)
{
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(mpi, &length);
    mpi[strcspn(mpi, ",\n")] = '\0';
    for (char *tab; (tab = strchr(mpi, '\t'));)
        *tab = ' ';
    print_fact("mpistream", "%s", ask(MPI_COMM_WORLD, MPI_PROC_NULL, "version").text);
    print_fact("MPI", "%s (" MS_MPI_SONAME ")", mpi);
    gpu_print_all();
}

static int find_local_rank(void)
{
    MPI_Comm node;
    int rank;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank);
    MPI_Comm_free(&node);
    return rank;
}

static const struct memory *choose_memory(struct choices choices, struct gpu *gpu)
{
    int local_rank = find_local_rank();
    int gpus = gpu_count();

    if (strcmp(choices.memory, "guarded") == 0)
        return &memory_guarded;
    if (strcmp(choices.memory, "host") == 0 || (!gpus && !*choices.memory && choices.gpu < 0))
        return &memory_host;
    if (!gpus || choices.gpu >= gpus)
        fail("there is no GPU %d; this rank sees %d", choices.gpu < 0 ? 0 : choices.gpu, gpus);
    gpu_open(choices.gpu < 0 ? local_rank % gpus : choices.gpu, gpu);
    return gpu->memory;
}

static MPI_Comm create_comm(const struct memory *memory)
{
    MPIX_Stream stream;
    MPI_Info info;
    MPI_Comm comm;

    MPI_Info_create(&info);
    memory->describe_stream(info);
    MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);
    MPIX_Stream_free(&stream);
    return comm;
}

int main(int argc, char **argv)
{
    struct choices choices = parse(argc, argv);
    struct gpu gpu = {0};

    /* A run that fails or hangs still shows how far it got. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    if (world_rank == 0)
        print_software();
    settings_print();

    const struct memory *memory = choose_memory(choices, &gpu);
    MPI_Comm comm = create_comm(memory);
    ranks_print(comm, gpu.memory ? &gpu : NULL);
    bool intact = world_size == 1 || (choices.checks ? check_pairs : routes_try)(comm, memory);

    MPI_Comm_free(&comm);
    MPI_Finalize();
    return intact ? EXIT_SUCCESS : EXIT_FAILURE;
}
