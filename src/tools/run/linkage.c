/* Asks the dynamic loader for a program's libraries, without running the program. */

#include "linkage.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The result has no links in it, because $ORIGIN in an rpath means the real folder. */
static bool find_program(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return realpath(name, path);

    for (const char *folder = getenv("PATH"); folder;) {
        int length = (int)strcspn(folder, ":");
        char candidate[PATH_MAX];
        struct stat status;

        snprintf(candidate, sizeof candidate, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (!access(candidate, X_OK) && !stat(candidate, &status) && S_ISREG(status.st_mode))
            return realpath(candidate, path);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return false;
}

/* Starts `ld.so --list path` and returns the descriptor of its output, or -1. */
static int start_listing(char *path, pid_t *child)
{
    Dl_info loader;
    int ends[2];

    if (!dladdr((void *)getauxval(AT_BASE), &loader) || pipe2(ends, O_CLOEXEC))
        return -1;

    char *argv[] = {(char *)loader.dli_fname, "--list", path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int failed = posix_spawn(child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);

    close(ends[1]);
    if (failed) {
        close(ends[0]);
        return -1;
    }
    return ends[0];
}

static bool is_mpi(const char *soname)
{
    static const char *const prefixes[] = {"libmpi.so", "libmpich", "libmpi_"};

    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        if (strncmp(soname, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

static bool lists_other_mpi(FILE *listing, const char *ours, size_t size, char *other)
{
    bool has_ours = false, has_other = false;
    char soname[NAME_MAX + 1];

    while (fscanf(listing, " %255s%*[^\n]", soname) == 1) {
        if (strcmp(soname, ours) == 0) {
            has_ours = true;
        } else if (!has_other && is_mpi(soname)) {
            has_other = true;
            snprintf(other, size, "%s", soname);
        }
    }
    /* Beside our MPI, other matches are its own C++ and Fortran bindings. */
    return has_other && !has_ours;
}

bool linkage_has_other_mpi(const char *program, const char *ours, size_t size, char *other)
{
    char path[PATH_MAX];
    if (!find_program(program, path))
        return false;

    pid_t child;
    int output = start_listing(path, &child);
    if (output < 0)
        return false;

    bool found = false;
    FILE *listing = fdopen(output, "r");
    if (listing) {
        found = lists_other_mpi(listing, ours, size, other);
        fclose(listing);
    } else {
        close(output);
    }
    waitpid(child, NULL, 0);
    return found;
}
