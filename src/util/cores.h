/* The cores that a process may use, and whether the processes of a machine have enough of them.
 * A core is what Linux calls a CPU, so a hardware thread counts as one. */
#ifndef MS_UTIL_CORES_H
#define MS_UTIL_CORES_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ms_cores {
    cpu_set_t binding;
    uint64_t cgroup; /* the one with the tightest CPU quota, or 0 */
    double quota;    /* in cores */
};

/* Where the main thread or the calling one may run. */
void ms_cores_binding(cpu_set_t *binding);

/* Reads the quota from /proc and /sys below root, which is "" but in tests. */
void ms_cores_read(const char *root, struct ms_cores *cores);

/* Whether own, which is one of all, lacks a core for a thread of the program's or for ours. */
bool ms_cores_are_crowded(const struct ms_cores *own, const struct ms_cores *all, size_t count);

/* The part of own's binding that is near, if that has a core for each process that could be there.
 * Otherwise all of the binding. */
void ms_cores_narrow(const struct ms_cores *own, const struct ms_cores *all, size_t count,
                     const cpu_set_t *near, cpu_set_t *chosen);

#endif
