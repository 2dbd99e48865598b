/* Launchers speak PMIx or PMI, and each leaves its own variables. Those of an outer launcher may be
 * there too, so all of them go into the job's identity. */
#include "config.h"

#include "bypass/launcher.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/map.h"

static FILE *open_proc(pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

static bool shares_variable(pid_t pid, const char *name)
{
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
 * have the program's variables. */
static pid_t find_pmi_server(void)
{
    pid_t pid = getppid();

    while (pid > 1 && shares_variable(pid, "PMI_FD") && shares_variable(pid, "PMI_RANK"))
        pid = parent_of(pid);
    return pid;
}

static bool has_pmi_socket(void)
{
    return getenv("PMI_FD") && getenv("PMI_RANK");
}

uint64_t ms_launcher_job(void)
{
    static const char *const names[] = {"PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR", "PMI_PORT"};
    pid_t server = has_pmi_socket() ? find_pmi_server() : 0;
    struct stat pids = {0};

    if (has_pmi_socket() ? server <= 1 : !getenv("PMIX_NAMESPACE") && !getenv("PMI_PORT"))
        return 0;
    stat("/proc/self/ns/pid", &pids);

    uint64_t job = ms_mix(pids.st_ino, (uint64_t)server);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);
        job = ms_mix_text(job, value ? value : "-");
    }
    return job;
}

int ms_launcher_rank(void)
{
    const char *text = getenv(has_pmi_socket()     ? "PMI_RANK"
                              : getenv("PMI_PORT") ? "PMI_ID"
                                                   : "PMIX_RANK");

    return text ? (int)strtol(text, NULL, 10) : -1;
}
