/* The machine, as hwloc sees it. Its walk of the PCI bus is slow, so we ask about one device. */
#include "config.h"

#include "util/topology.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/cores.h"

static hwloc_topology_t machine;

struct hwloc_topology *ms_topology_load(void)
{
    hwloc_topology_t topology;

    if (hwloc_topology_init(&topology))
        return NULL;
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
#if HWLOC_API_VERSION >= 0x00020100
    /* It would bind the calling thread to each core in turn. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
    if (!hwloc_topology_load(topology))
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

/* Reads a mask of cores from the file in which Linux describes something. False if it is empty. */
__attribute__((format(printf, 2, 3))) static bool read_cores(cpu_set_t *set, const char *format,
                                                             ...)
{
    const char *root = getenv("HWLOC_FSROOT");
    hwloc_bitmap_t cores = hwloc_bitmap_alloc();
    char path[PATH_MAX];
    size_t used = (size_t)snprintf(path, PATH_MAX / 2, "%s", root ? root : "") % (PATH_MAX / 2);
    va_list args;

    va_start(args, format);
    vsnprintf(path + used, sizeof path - used, format, args);
    va_end(args);
    CPU_ZERO(set);
    if (cores && !hwloc_linux_read_path_as_cpumask(path, cores))
        hwloc_cpuset_to_glibc_sched_affinity(NULL, cores, set, sizeof *set);
    hwloc_bitmap_free(cores);
    return CPU_COUNT(set);
}

bool ms_topology_near(const char *address, cpu_set_t *near)
{
    return read_cores(near, "/sys/bus/pci/devices/%s/local_cpus", address);
}

static int first_core(const cpu_set_t *set)
{
    int core = 0;

    while (!CPU_ISSET(core, set))
        core++;
    return core;
}

int ms_topology_socket(const char *address)
{
    cpu_set_t near, socket, both;

    if (!ms_topology_near(address, &near) ||
        !read_cores(&socket, "/sys/devices/system/cpu/cpu%d/topology/core_siblings",
                    first_core(&near)))
        return -1;
    CPU_AND(&both, &near, &socket);
    return CPU_EQUAL(&both, &near) ? first_core(&socket) : -1;
}

static void load_machine(void)
{
    machine = ms_topology_load();
}

static bool has_default_policy(hwloc_bitmap_t scratch)
{
    hwloc_membind_policy_t policy;

    return !hwloc_get_membind(machine, scratch, &policy, HWLOC_MEMBIND_THREAD) &&
           (policy == HWLOC_MEMBIND_FIRSTTOUCH || policy == HWLOC_MEMBIND_DEFAULT);
}

void ms_topology_place(const char *address, void *pages, size_t bytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cpu_set_t near, binding;

    if (!ms_topology_near(address, &near))
        return;
    ms_cores_binding(&binding);
    CPU_AND(&near, &near, &binding);
    if (!CPU_COUNT(&near) || CPU_EQUAL(&near, &binding))
        return; /* the first touch puts them within the binding */

    pthread_once(&once, load_machine);
    hwloc_bitmap_t cores = hwloc_bitmap_alloc();
    if (machine && cores && has_default_policy(cores)) {
        hwloc_cpuset_from_glibc_sched_affinity(machine, cores, &near, sizeof near);
        /* Not strictly, so other memory serves when that is full. */
        hwloc_set_area_membind(machine, pages, bytes, cores, HWLOC_MEMBIND_BIND, 0);
    }
    hwloc_bitmap_free(cores);
}
