/* Each launcher leaves its own variables, and those of an outer one may be there too. Which of them
 * the MPI has listened to shows only after MPI_Init, so all go into the job's identity. */
#include "config.h"

#include "bypass/launcher.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/map.h"

static const struct launcher {
    const char *job, *rank;
} launchers[] = {
    {"PMIX_NAMESPACE", "PMIX_RANK"},   /* PRRTE, and whatever else speaks PMIx */
    {"PMI_FD", "PMI_RANK"},            /* Hydra, Flux, and Slurm's pmi2 */
    {"PMI_PORT", "PMI_ID"},            /* Hydra with -pmi-port */
    {"PALS_APID", "PALS_RANKID"},      /* Cray's PALS, which Slurm and Flux also stand in for */
    {"SLURM_STEP_ID", "SLURM_PROCID"}, /* srun, whatever it speaks */
};

enum {
    LAUNCHERS = sizeof launchers / sizeof *launchers
};

static const char *text_in(const char *name)
{
    const char *text = getenv(name);

    return text ? text : "-";
}

/* The number that a variable begins with, or -1. */
static long number_in(const char *name)
{
    const char *text = text_in(name);

    return isdigit((unsigned char)*text) ? strtol(text, NULL, 10) : -1;
}

static FILE *open_proc(pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

static bool shares_variable(pid_t pid, const char *name)
{
    if (!getenv(name))
        return true;

    FILE *file = open_proc(pid, "environ");
    char *entry = NULL;
    size_t room = 0;
    bool found = false;
    char wanted[64];

    snprintf(wanted, sizeof wanted, "%s=%s", name, getenv(name));
    while (file && !found && getdelim(&entry, &room, '\0', file) > 0)
        found = !strcmp(entry, wanted);
    free(entry);
    if (file)
        fclose(file);
    return found;
}

static pid_t parent_of(pid_t pid)
{
    FILE *file = open_proc(pid, "stat");
    char line[256] = "";

    if (!file)
        return 0;
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

/* PMI names no job, but a server starts one job's processes. Scripts between it and the program
 * have the program's variables. Gives 0 if the server cannot be seen. */
static pid_t find_pmi_server(void)
{
    pid_t pid = getenv("PMI_FD") ? getppid() : 0;

    while (pid > 1 && shares_variable(pid, "PMI_FD") && shares_variable(pid, "PMI_RANK") &&
           shares_variable(pid, "PMI_SIZE"))
        pid = parent_of(pid);
    return pid > 1 ? pid : 0;
}

static bool names_job(const struct launcher *launcher)
{
    return getenv(launcher->job) && getenv(launcher->rank) &&
           (strcmp(launcher->job, "PMI_FD") != 0 || find_pmi_server());
}

uint64_t ms_launcher_job(void)
{
    struct stat pids = {0};
    bool is_named = false;

    stat("/proc/self/ns/pid", &pids);

    uint64_t job = ms_mix(pids.st_ino, (uint64_t)find_pmi_server());
    job = ms_mix_text(job, text_in("PMIX_SERVER_TMPDIR"));
    job = ms_mix_text(job, text_in("SLURM_JOB_ID"));
    for (const struct launcher *launcher = launchers; launcher < launchers + LAUNCHERS;
         launcher++) {
        is_named = is_named || names_job(launcher);
        if (strcmp(launcher->job, "PMI_FD") != 0) /* each rank has its own */
            job = ms_mix_text(job, text_in(launcher->job));
    }
    return is_named ? job : 0;
}

unsigned ms_launchers_of_rank(int world_rank)
{
    unsigned set = 0;

    for (int i = 0; i < LAUNCHERS; i++)
        if (number_in(launchers[i].rank) == world_rank && names_job(&launchers[i]))
            set |= 1U << i;
    return set;
}

/* Slurm comes last: under an mpiexec, its variables are those of the MPI's daemon. It lists all
 * nodes, and the first stands for this one. */
long ms_launcher_local_size(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"};
    long size = -1;

    for (size_t i = 0; i < sizeof names / sizeof *names && size < 0; i++)
        size = number_in(names[i]);
    return size;
}
