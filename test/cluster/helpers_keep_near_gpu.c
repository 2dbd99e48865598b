/* The progress thread and pinned staging go near the GPU, within the binding, and the program's own
 * binding and memory policy stay. Each of 4 ranks tries one case by itself, on a synthetic machine
 * whose sockets are cores 0 and 1. */
#include <dirent.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../lib/harness.h"

static const struct {
    int near, binding; /* masks of cores */
    int policy;
} cases[] = {
    {1, 3, MPOL_DEFAULT}, {2, 3, MPOL_DEFAULT}, {1, 2, MPOL_DEFAULT}, {1, 3, MPOL_INTERLEAVE}};

static int mask_of(pid_t thread)
{
    cpu_set_t cores;

    CHECK_EQ(sched_getaffinity(thread, sizeof cores, &cores), 0);
    int mask = (CPU_ISSET(0, &cores) ? 1 : 0) + (CPU_ISSET(1, &cores) ? 2 : 0);
    return CPU_COUNT(&cores) == __builtin_popcount((unsigned)mask) ? mask : -1;
}

static void bind_to(int mask)
{
    cpu_set_t cores;

    CPU_ZERO(&cores);
    for (int core = 0; core < 2; core++)
        if (mask >> core & 1)
            CPU_SET(core, &cores);
    if (sched_setaffinity(0, sizeof cores, &cores) || mask_of(0) != mask)
        test_skip("cores 0 and 1 are not ours");
}

/* After MPI_Init, since the MPI has an hwloc too. */
static void make_machine(int near)
{
    static const char *const folders[] = {"sys", "bus", "pci", "devices", "cpu"};
    char root[4096];

    snprintf(root, sizeof root, "%s/XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    CHECK(mkdtemp(root) && !chdir(root));
    for (int i = 0; i < COUNT_OF(folders); i++)
        CHECK(!mkdir(folders[i], S_IRWXU) && !chdir(folders[i]));

    FILE *file = fopen("local_cpus", "w");
    CHECK(file && fprintf(file, "%08x\n", near) > 0 && !fclose(file));
    setenv("HWLOC_FSROOT", root, 1);
    setenv("HWLOC_COMPONENTS", "synthetic,stop", 1);
    setenv("HWLOC_SYNTHETIC", "pack:2 numa:1 core:1 pu:1", 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
}

static int count_lines(const char *path, const char *with)
{
    FILE *file = fopen(path, "r");
    char line[1024];
    int count = 0;

    while (file && fgets(line, sizeof line, file))
        count += strstr(line, with) != NULL;
    if (file)
        fclose(file);
    return count;
}

static pid_t progress_thread(void)
{
    DIR *threads = opendir("/proc/self/task");
    pid_t found = 0;
    char path[512];

    CHECK(threads);
    for (const struct dirent *entry; !found && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
        if (count_lines(path, "mpistream\n"))
            found = (pid_t)strtol(entry->d_name, NULL, 10);
    }
    closedir(threads);
    CHECK(found);
    return found;
}

int main(void)
{
    test_init();
    CHECK_EQ(test_size, COUNT_OF(cases));
    int near = cases[test_rank].near, binding = cases[test_rank].binding;
    int policy = cases[test_rank].policy, after = -1;
    unsigned long node = policy != MPOL_DEFAULT;

    bind_to(3);
    bind_to(binding);
    make_machine(near);
    bool has_policies = !syscall(SYS_set_mempolicy, policy, &node, 2);

    struct test_queue *q = test_queue_create(MPI_COMM_SELF);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_sync(q);
    CHECK_EQ(mask_of(progress_thread()), near & binding ? near & binding : binding);
    CHECK_EQ(mask_of(0), binding);
    if (!has_policies)
        test_skip("memory policies are not allowed here");

    /* Every real machine has the first of the two synthetic NUMA nodes. */
    int placed = count_lines("/proc/self/numa_maps", " prefer:0 ") +
                 count_lines("/proc/self/numa_maps", " prefer (many):0 ");
    CHECK_EQ(placed > 0, near == 1 && binding == 3 && policy == MPOL_DEFAULT);
    CHECK(!syscall(SYS_get_mempolicy, &after, NULL, 0, NULL, 0) && after == policy);
    test_queue_destroy(q);
    return test_finish();
}
