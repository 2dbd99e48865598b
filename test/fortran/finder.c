/* Finds MPI_Recv in every way that there is, before MPI_Init and after it, and receives into
 * guarded memory with each. It is linked with one copy of plugin.c, and loads others from its
 * folder. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>
#include <mpistream.h>

#include "config.h"
#include "plugin.h"

enum {
    COUNT = 10000
};

extern struct plugin plugin;

static receive *ways[128];
static int way_count;

static void *checked(void *found)
{
    if (!found) {
        printf("way %d: %s\n", way_count, dlerror());
        exit(1);
    }
    return found;
}

static void add_plugin(const struct plugin *loaded)
{
    ways[way_count++] = loaded->by_mpi;
    ways[way_count++] = loaded->by_pmpi;
    ways[way_count++] = loaded->stored;
    ways[way_count++] = loaded->found;
}

static const struct plugin *load(const char *time, const char *kind, int flags)
{
    char path[64];

    snprintf(path, sizeof path, "./%s_%s.so", time, kind);
    return checked(dlsym(checked(dlopen(path, flags)), "plugin"));
}

static void add_ways(const char *time)
{
    void *scopes[] = {RTLD_DEFAULT, RTLD_NEXT, checked(dlopen(MS_MPI_SONAME, RTLD_LAZY))};
    const char *names[] = {"MPI_Recv", "PMPI_Recv"};

    for (int i = 0; i < 6; i++) {
        ways[way_count++] = (receive *)checked(dlsym(scopes[i / 2], names[i % 2]));
        /* An MPI has no versions, and whether that matches any is up to the loader. */
        if ((ways[way_count] = (receive *)dlvsym(scopes[i / 2], names[i % 2], "MPI_1")))
            way_count++;
    }
    ways[way_count++] = PMPI_Recv;
    add_plugin(load(time, "lazy", RTLD_LAZY | RTLD_LOCAL));
    add_plugin(load(time, "now", RTLD_NOW | RTLD_GLOBAL));
    add_plugin(load(time, "deep", RTLD_LAZY | RTLD_DEEPBIND));
    add_plugin(load(time, "startless", RTLD_NOW | RTLD_DEEPBIND));
}

/* Open MPI knows its components by such names. */
static int component_gets_the_mpis(void)
{
    void *(*bare)(const char *) = (void *(*)(const char *))dlsym(RTLD_DEFAULT, "mpistream_bare");

    return bare && load("mca", "mock", RTLD_NOW)->stored == (receive *)bare("MPI_Recv");
}

int main(void)
{
    int *values, rank, wrong = 0;
    MPI_Status status;
    MPI_Info info;

    add_plugin(&plugin);
    add_ways("early");
    MPI_Init(NULL, NULL);
    add_ways("late");

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpistream_guarded", "true");
    MPI_Alloc_mem(sizeof(int[COUNT]), info, &values);
    MPI_Info_free(&info);
    MPI_Barrier(MPI_COMM_WORLD);

    int *last = (int *)((char *)values + MPIX_GUARDED_TWIN) + COUNT - 1;
    for (int way = 0; way < way_count; way++) {
        int count = COUNT;

        *last = rank ? -1 : way;
        if (rank) {
            ways[way](values, COUNT, MPI_INT, 0, 0, MPI_COMM_WORLD, &status);
            MPI_Get_count(&status, MPI_INT, &count);
        } else {
            MPI_Send(values, COUNT, MPI_INT, 1, 0, MPI_COMM_WORLD);
        }
        if (count != COUNT || *last != way)
            wrong = printf("way %d gets %d ints, and the last is %d\n", way, count, *last);
    }
    if (!component_gets_the_mpis())
        wrong = puts("a component's call comes to the library");

    MPI_Free_mem(values);
    MPI_Finalize();
    printf("rank %d is done\n", rank);
    return wrong != 0;
}
