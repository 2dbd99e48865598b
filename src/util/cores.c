/* Bindings and CPU quotas. */
#include "config.h"

#include "util/cores.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    THREADS_EACH = 2
};

void ms_cores_binding(cpu_set_t *binding)
{
    cpu_set_t caller;

    /* These fail on a machine with more cores than a set holds. */
    if (sched_getaffinity(getpid(), sizeof *binding, binding) ||
        sched_getaffinity(0, sizeof caller, &caller))
        memset(binding, 0xff, sizeof *binding);
    else
        CPU_OR(binding, binding, &caller);
}

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers. What is no number, such as "max", gives 0. */
static double read_numbers(const char *folder, const char *name, double *second)
{
    FILE *file = open_in(folder, name);
    char line[64], *rest;

    if (!file || !fgets(line, sizeof line, file))
        *line = '\0';
    if (file)
        fclose(file);

    double first = (double)strtoll(line, &rest, 10);
    if (second)
        *second = (double)strtoll(rest, NULL, 10);
    return first;
}

static void consider_cgroup(const char *folder, struct ms_cores *cores)
{
    struct stat status;
    double period;
    double time = read_numbers(folder, "cpu.max", &period);

    if (time <= 0 && (time = read_numbers(folder, "cpu.cfs_quota_us", NULL)) > 0)
        period = read_numbers(folder, "cpu.cfs_period_us", NULL);
    if (time <= 0 || period <= 0 || (cores->cgroup && time / period > cores->quota) ||
        stat(folder, &status))
        return;
    cores->cgroup = status.st_ino;
    cores->quota = time / period;
}

/* A container may see only the end of its path, as the top. So missing folders are passed over. */
static void climb(const char *root, const char *controllers, const char *path,
                  struct ms_cores *cores)
{
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, controllers);

    if (top >= PATH_MAX)
        return;
    snprintf(folder + top, sizeof folder - (size_t)top, "%s", path);
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + top, '/')) {
        *end = '\0';
        consider_cgroup(folder, cores);
    }
}

void ms_cores_read(const char *root, struct ms_cores *cores)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX];

    memset(cores, 0, sizeof *cores);
    ms_cores_binding(&cores->binding);
    /* A line is NUMBER:CONTROLLERS:PATH, and version 2 names no controllers. */
    while (file && fgets(line, sizeof line, file)) {
        char *path = line;
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (path && (!*controllers || strstr(controllers, "cpu")))
            climb(root, controllers, strsep(&path, "\n"), cores);
    }
    if (file)
        fclose(file);
}

static int overlap(const cpu_set_t *a, const cpu_set_t *b)
{
    cpu_set_t both;

    CPU_AND(&both, a, b);
    return CPU_COUNT(&both);
}

/* Each process spreads its threads evenly over its binding. Less than half a thread too many is
 * one that the kernel will run elsewhere. */
bool ms_cores_are_crowded(const struct ms_cores *own, const struct ms_cores *all, size_t count)
{
    double on_cores = 0;
    double in_cgroup = 0;

    for (const struct ms_cores *other = all; other < all + count; other++) {
        int shared = overlap(&own->binding, &other->binding);
        if (shared)
            on_cores += (double)THREADS_EACH * shared / CPU_COUNT(&other->binding);
        if (other->cgroup == own->cgroup)
            in_cgroup += THREADS_EACH;
    }
    return on_cores >= CPU_COUNT(&own->binding) + 0.5 || (own->cgroup && in_cgroup > own->quota);
}

void ms_cores_narrow(const struct ms_cores *own, const struct ms_cores *all, size_t count,
                     const cpu_set_t *near, cpu_set_t *chosen)
{
    int rivals = 0;

    CPU_AND(chosen, &own->binding, near);
    for (size_t i = 0; i < count; i++)
        rivals += overlap(chosen, &all[i].binding) > 0;
    if (!rivals || rivals > CPU_COUNT(chosen))
        *chosen = own->binding;
}
