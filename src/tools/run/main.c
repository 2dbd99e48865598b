/* mpistream-run: start an unchanged MPI program with the library preloaded. */

#include "config.h"

#include "bind.h"
#include "linkage.h"
#include "status.h"

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MS_LIBRARY "libmpistream.so"

static const char usage[] =
    "Usage: mpiexec -n N mpistream-run [OPTION]... PROGRAM [ARGUMENT...]\n"
    "Run an unchanged MPI program so that its calls take device buffers and wait for a stream.\n"
    "\n"
    "  --stream MODE  what MPI calls first wait for (sets MPISTREAM_WORLD):\n"
    "                   none        nothing; device buffers still work (the default)\n"
    "                   legacy      CUDA's NULL stream\n"
    "                   per-thread  the calling thread's default stream\n"
    "                   device      every stream of the current device\n"
    "                   cpu         a cpu stream; implies --direct\n"
    "  --direct       promise that every rank has the library, which turns on its own protocol\n"
    "                 for MPI_COMM_WORLD, also between nodes (sets MPISTREAM_WORLD_DIRECT)\n"
    "  --bind-gpu     give the ranks of a node its GPUs, evenly and each its nearest, as device 0\n"
    "                 (reorders CUDA_VISIBLE_DEVICES)\n"
    "  --help         print this text\n"
    "  --version      print the version, and the MPI that the library was built for\n"
    "\n"
    "The exit status is the program's; 125 if mpistream-run fails, 126 if the program cannot be\n"
    "run, and 127 if it is not found.\n";

static void set(const char *name, const char *value)
{
    if (setenv(name, value, 1))
        err(EXIT_OURS, "cannot set %s", name);
}

static void set_stream(const char *mode)
{
    static const char *const modes[] = {"none", "legacy", "per-thread", "device", "cpu"};

    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(mode, modes[i]) == 0) {
            set("MPISTREAM_WORLD", mode);
            return;
        }
    }
    errx(EXIT_OURS, "unknown stream '%s': use none, legacy, per-thread, device or cpu", mode);
}

/* Looks relative to this executable first, so that a build tree or a moved installation uses
 * its own library. */
static char *find_library(void)
{
    static const char *const folders[] = {MS_BUILD_TO_LIBDIR, MS_BINDIR_TO_LIBDIR};
    char self[PATH_MAX];

    if (realpath("/proc/self/exe", self)) {
        const char *here = dirname(self);

        for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
            char path[2 * PATH_MAX];

            snprintf(path, sizeof path, "%s/%s/" MS_LIBRARY, here, folders[i]);
            char *found = realpath(path, NULL);
            if (found)
                return found;
        }
    }

    char *found = realpath(MS_LIBDIR "/" MS_LIBRARY, NULL);
    if (!found)
        err(EXIT_OURS, "install mpistream again: cannot find " MS_LIBDIR "/" MS_LIBRARY);
    return found;
}

/* We go before what is already preloaded, since a PMPI tool ahead of us would hand device
 * buffers straight to the MPI. A sanitizer's runtime insists on staying first. */
static void preload(const char *library)
{
    if (strpbrk(library, " :"))
        errx(EXIT_OURS, "LD_PRELOAD cannot hold '%s': move it to a path without spaces or colons",
             library);

    const char *old = getenv("LD_PRELOAD");
    if (!old)
        old = "";

    size_t ahead = strcspn(old, " :");
    if (!memmem(old, ahead, "san.so", strlen("san.so")))
        ahead = 0;
    const char *rest = old + ahead + strspn(old + ahead, " :");

    char *list;
    if (asprintf(&list, "%.*s%s%s%s%s", (int)ahead, old, ahead ? ":" : "", library,
                 *rest ? ":" : "", rest) < 0)
        err(EXIT_OURS, "cannot set LD_PRELOAD");
    set("LD_PRELOAD", list);
    free(list);
}

/* A program that is linked with AddressSanitizer refuses any library ahead of that. We replace
 * nothing that it does. Later options win, so the user's come last. */
static void calm_sanitizer(void)
{
    const char *old = getenv("ASAN_OPTIONS");
    char *options;

    if (asprintf(&options, "verify_asan_link_order=0:%s", old ? old : "") < 0)
        err(EXIT_OURS, "cannot set ASAN_OPTIONS");
    set("ASAN_OPTIONS", options);
    free(options);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"stream", required_argument, NULL, 's'}, {"direct", no_argument, NULL, 'd'},
        {"bind-gpu", no_argument, NULL, 'g'},     {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},      {0},
    };
    bool binds = false;

    /* The leading + stops at the program's name, which leaves its arguments alone. */
    for (int key; (key = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        switch (key) {
        case 's':
            set_stream(optarg);
            break;
        case 'd':
            set("MPISTREAM_WORLD_DIRECT", "1");
            break;
        case 'g':
            binds = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("mpistream-run " PACKAGE_VERSION ", for " MS_MPI_SONAME);
            return EXIT_SUCCESS;
        default:
            errx(EXIT_OURS, "see --help for the options");
        }
    }
    if (optind == argc)
        errx(EXIT_OURS, "name a program to run; see --help");

    const char *program = argv[optind];
    char other[NAME_MAX + 1];
    if (linkage_has_other_mpi(program, MS_MPI_SONAME, sizeof other, other))
        errx(EXIT_OURS,
             "%s uses another MPI (%s) than mpistream was built for (" MS_MPI_SONAME
             "): build mpistream with MPICC set to the program's mpicc",
             program, other);

    if (binds)
        bind_gpu();

    char *library = find_library();
    preload(library);
    calm_sanitizer();
    free(library);

    execvp(program, argv + optind);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", program);
}
