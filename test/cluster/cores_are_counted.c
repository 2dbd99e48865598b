/* Processes are crowded when their bindings or a CPU quota leave them under two cores each. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/cores.h"

#define CHECK(claim) check(claim, __LINE__)

static struct ms_cores all[64];
static size_t count;

static void check(bool holds, int line)
{
    if (holds)
        return;
    printf("FAILED at line %d\n", line);
    exit(1);
}

static cpu_set_t range(int first, int last)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    for (int core = first; core <= last; core++)
        CPU_SET(core, &set);
    return set;
}

static struct ms_cores *add(int processes, int first, int last)
{
    for (int i = 0; i < processes; i++)
        all[count++] = (struct ms_cores){.binding = range(first, last)};
    return &all[count - 1];
}

static bool crowded(const struct ms_cores *own)
{
    return ms_cores_are_crowded(own, all, count);
}

static bool narrows_to(const struct ms_cores *own, cpu_set_t near, cpu_set_t want)
{
    cpu_set_t chosen;

    ms_cores_narrow(own, all, count, &near, &chosen);
    return CPU_EQUAL(&chosen, &want);
}

static void bindings(void)
{
    CHECK(!crowded(add(4, 0, 8)));
    CHECK(crowded(add(1, 0, 8)));
    CHECK(crowded(add(1, 9, 9)));
    CHECK(!crowded(add(1, 10, 11)));
    CHECK(!crowded(add(1, 12, 63)));
    CHECK(crowded(add(2, 64, 65)));
    add(1, 0, 127);
    CHECK(!crowded(&all[6]));

    count = 0;
    const struct ms_cores *own = add(4, 4, 19);
    CHECK(narrows_to(own, range(16, 31), range(16, 19)));
    CHECK(narrows_to(own, range(20, 31), range(4, 19)));
    CHECK(narrows_to(own, range(1, 0), range(4, 19)));
    add(1, 19, 20);
    CHECK(narrows_to(own, range(16, 31), range(4, 19)));
}

static void put(const char *name, const char *text)
{
    char path[128];

    snprintf(path, sizeof path, "%s", name);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }

    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static struct ms_cores in_cgroup(const char *lines)
{
    struct ms_cores cores;

    put("proc/self/cgroup", lines);
    ms_cores_read(".", &cores);
    CHECK(CPU_COUNT(&cores.binding) > 0);
    cores.binding = range(0, 63);
    return cores;
}

static void quotas(void)
{
    char folder[4096];

    snprintf(folder, sizeof folder, "%s/XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    CHECK(mkdtemp(folder) && !chdir(folder));
    put("sys/fs/cgroup/job/cpu.max", "450000 100000\n");
    put("sys/fs/cgroup/job/free/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/job/loose/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/job/tight/cpu.max", "75000 50000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");

    CHECK(!in_cgroup("").cgroup && !in_cgroup("nonsense\n").cgroup);
    CHECK(!in_cgroup("1:cpu:/\n0::/\n").cgroup);
    CHECK(in_cgroup("5:memory:/job\n4:cpu,cpuacct:/outside/the/container\n").quota == 3);
    CHECK(in_cgroup("0::/job/tight\n").quota == 1.5);

    count = 0;
    all[count++] = in_cgroup("0::/job/free\n");
    all[count++] = in_cgroup("0::/job/loose\n");
    all[count++] = in_cgroup("0::/elsewhere\n");
    CHECK(all[0].quota == 4.5 && all[0].cgroup == all[1].cgroup && !crowded(&all[0]));
    all[count++] = in_cgroup("0::/job\n");
    all[count++] = in_cgroup("0::/job/tight\n");
    CHECK(crowded(&all[0]) && !crowded(&all[2]) && crowded(&all[4]));
}

int main(void)
{
    bindings();
    quotas();
    return 0;
}
