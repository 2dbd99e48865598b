/* What ranks share is open to their user alone, and the library opens no socket for it. With an
 * argument, the ranks then kill themselves. 2 ranks. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../lib/harness.h"

enum {
    NOBODY = 65534
};

/* Only root can become another user, and not in every namespace. */
static void check_segment(const char *path)
{
    struct stat status;
    int outcome;

    CHECK_EQ(stat(path, &status), 0);
    CHECK_EQ(status.st_mode & 07777, 0600);
    CHECK_EQ(status.st_uid, geteuid());
    CHECK_EQ(status.st_nlink, 0);

    pid_t child = fork();
    if (!child)
        _exit(!setuid(NOBODY) && getuid() != status.st_uid &&
              (open(path, O_RDONLY) >= 0 || errno != EACCES));
    CHECK(child > 0 && waitpid(child, &outcome, 0) == child);
    CHECK_EQ(outcome, 0);
}

/* Counts the open files whose names start so. */
static int count_open(const char *prefix, void (*visit)(const char *path))
{
    DIR *files = opendir("/proc/self/fd");
    int count = 0;

    CHECK(files);
    for (const struct dirent *entry; (entry = readdir(files));) {
        char path[300], name[64] = "";
        snprintf(path, sizeof path, "/proc/%d/fd/%s", getpid(), entry->d_name);
        if (readlink(path, name, sizeof name - 1) < 0 || strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        count++;
        if (visit)
            visit(path);
    }
    closedir(files);
    return count;
}

/* The MPI connects when it first needs to. */
static void warm_up_mpi(void)
{
    static char out[TEST_LARGE], in[TEST_LARGE];

    BARE(Sendrecv)
    (out, TEST_LARGE, MPI_BYTE, test_peer, 0, in, TEST_LARGE, MPI_BYTE, test_peer, 0,
     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    test_barrier();
}

int main(int argc, char **argv)
{
    (void)argv;
    umask(0);
    test_init();
    warm_up_mpi();
    int sockets = count_open("socket:", NULL);

    struct test_queue *q = test_queue_create(MPI_COMM_WORLD);
    struct test_pair pair = test_pair_alloc(TEST_DEVICE, TEST_LARGE);
    test_exchange(q, q->comm, TEST_ENQUEUED, pair, 1);
    test_allreduce(q, q->comm, TEST_LEGACY, pair, 2);
    test_sync(q);
    CHECK(count_open("socket:", NULL) <= sockets);
    CHECK(count_open("/memfd:mpistream", check_segment) >= 2);

    if (argc > 1) {
        puts("ready to be killed");
        fflush(stdout);
        test_linger();
        test_barrier();
        raise(SIGKILL);
    }
    test_queue_destroy(q);
    return test_finish();
}
