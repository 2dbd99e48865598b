/* Unnamed shared memory. */
#include "config.h"

#include "util/shared.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/error.h"
#include "util/fd_server.h"

int ms_shared_resize(int fd, size_t bytes)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) || bytes <= limit.rlim_cur)
        return ftruncate(fd, (off_t)bytes);
    errno = EFBIG;
    return -1;
}

int ms_shared_create_labelled(const char *label, size_t bytes, struct ms_shared_name *name)
{
    struct stat status;
    int fd = memfd_create(label, MFD_CLOEXEC);

    if (fd < 0 || fchmod(fd, S_IRUSR | S_IWUSR) || ms_shared_resize(fd, bytes) ||
        fstat(fd, &status)) {
        int err = ms_fail(MPI_ERR_NO_MEM, "cannot create shared memory: %s", strerror(errno));
        if (fd >= 0)
            close(fd);
        return err;
    }
    *name = (struct ms_shared_name){getpid(), fd, status.st_ino};
    return MPI_SUCCESS;
}

bool ms_shared_find(int32_t pid, const char *label, size_t bytes, struct ms_shared_name *name)
{
    struct stat status;
    bool found = false;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *files = stat(path, &status) || status.st_uid != geteuid() ? NULL : opendir(path);
    for (const struct dirent *entry; files && !found && (entry = readdir(files));) {
        char target[128] = "";
        found = readlinkat(dirfd(files), entry->d_name, target, sizeof target - 1) > 0 &&
                strstr(target, label) && !fstatat(dirfd(files), entry->d_name, &status, 0) &&
                status.st_uid == geteuid() && (size_t)status.st_size == bytes;
        *name =
            (struct ms_shared_name){pid, (int32_t)strtol(entry->d_name, NULL, 10), status.st_ino};
    }
    if (files)
        closedir(files);
    return found;
}

int ms_shared_open(const struct ms_shared_name *name, int *fd)
{
    struct stat status;
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/fd/%d", name->pid, name->fd);
    if (stat(path, &status)) {
        const char *cause = strerror(errno);
        return errno == EACCES && (*fd = ms_fd_server_fetch(name)) >= 0
                   ? MPI_SUCCESS
                   : ms_fail(MPI_ERR_OTHER, "cannot see %s: %s", path, cause);
    }
    if (!S_ISREG(status.st_mode) || status.st_ino != name->inode)
        return ms_fail(MPI_ERR_OTHER, "%s belongs to another process", path);
    *fd = open(path, O_RDWR | O_CLOEXEC);
    return *fd < 0 ? ms_fail(MPI_ERR_OTHER, "cannot open %s: %s", path, strerror(errno))
                   : MPI_SUCCESS;
}

int ms_shared_map(const struct ms_shared_name *name, size_t bytes, void **at)
{
    int fd = name->fd;
    struct stat status;
    bool own = name->pid == getpid() && !fstat(fd, &status) && status.st_ino == name->inode;

    int err = own ? MPI_SUCCESS : ms_shared_open(name, &fd);
    if (err)
        return err;
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapped == MAP_FAILED)
        err = ms_fail(MPI_ERR_NO_MEM, "cannot map shared memory: %s", strerror(errno));
    else
        *at = mapped;
    if (!own)
        close(fd);
    return err;
}
