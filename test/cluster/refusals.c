/* Linked into a test, this has the system refuse to open what peers share, as a security module or
 * GPUs without peer access would. TEST_REFUSE has a letter for each rank:
 *
 *   a  all of it        d  device memory        s  device memory, every other time        - nothing
 */
#undef _FORTIFY_SOURCE /* it would define open() too */

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../lib/harness.h"

/* The file behind the cpu back end's device memory grows in such steps, and no other does. */
#define DEVICE_GRAIN (64 * KIB)

static atomic_int attempts, refused;

static char rule(void)
{
    const char *rules = getenv("TEST_REFUSE");

    if (!rules || test_rank >= (int)strlen(rules))
        return '-';
    return rules[test_rank];
}

static bool refuses(const char *path)
{
    struct stat status;
    char name[32] = "";

    if (rule() == '-' || readlink(path, name, sizeof name - 1) < 0 ||
        !strstr(name, "/memfd:mpistream") || strstr(name, "-spill") || stat(path, &status))
        return false;
    return rule() == 'a' ||
           (status.st_size % DEVICE_GRAIN == 0 && (rule() == 'd' || ++attempts % 2 == 0));
}

int open(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    va_end(args);
    if (!refuses(path))
        return openat(AT_FDCWD, path, flags, mode);
    refused++;
    errno = EACCES;
    return -1;
}

__attribute__((destructor)) static void check_that_it_mattered(void)
{
    CHECK(refused || rule() == '-' || rule() == 's');
}
