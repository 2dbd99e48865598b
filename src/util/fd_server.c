/* Passes file descriptors over a local socket that has no file. A connection carries one, so they
 * never pile up, in a process or on their way. */
#include "config.h"

#include "util/fd_server.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/error.h"
#include "util/thread.h"

static const uid_t unmapped_user = 65534;

static const useconds_t retry_us = 10000;

static _Atomic(ms_open_piece_fn *) piece_opener;

struct request {
    uint64_t is_for_piece;
    struct ms_shared_name file;
    struct ms_piece_name piece;
};

struct fd_message {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    uint64_t bytes; /* of a piece */
    struct iovec data;
    struct msghdr message;
};

static struct cmsghdr *open_fd_message(struct fd_message *fd_message)
{
    *fd_message = (struct fd_message){.data = {&fd_message->bytes, sizeof fd_message->bytes},
                                      .message = {.msg_iov = &fd_message->data,
                                                  .msg_iovlen = 1,
                                                  .msg_control = fd_message->control,
                                                  .msg_controllen = sizeof fd_message->control}};
    return CMSG_FIRSTHDR(&fd_message->message);
}

/* Binds or connects a new socket, or gives -1. With 0 seconds it waits for ever. */
static int open_socket(pid_t owner, bool binds, time_t seconds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = seconds};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mpistream-%d", owner);
    if (!(binds ? bind : connect)(fd, (struct sockaddr *)&address, sizeof address))
        return fd;
    close(fd);
    return -1;
}

/* The process at the other end, if it is this user's; or 0. */
static pid_t trusted_peer(int line)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;

    getsockopt(line, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer.uid == geteuid() && peer.uid != unmapped_user ? peer.pid : 0;
}

static bool is_ours(int file, uint64_t inode)
{
    static const char label[] = "/memfd:mpistream";
    char target[sizeof label] = "";
    struct stat status;
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return readlink(path, target, sizeof target - 1) > 0 && !strcmp(target, label) &&
           !fstat(file, &status) && status.st_ino == inode;
}

/* Its owner may close the file meanwhile, so the copy is checked too. */
static int open_file(const struct ms_shared_name *name)
{
    int file = is_ours(name->fd, name->inode) ? dup(name->fd) : -1;

    if (file < 0 || is_ours(file, name->inode))
        return file;
    close(file);
    return -1;
}

static void answer(int line)
{
    struct request request;
    struct fd_message fd_message;
    struct cmsghdr *header = open_fd_message(&fd_message);
    int file = -1;

    if (!trusted_peer(line) || recv(line, &request, sizeof request, 0) != sizeof request)
        return;
    if (!request.is_for_piece)
        file = open_file(&request.file);
    else if (piece_opener)
        file = piece_opener(&request.piece, &fd_message.bytes);
    if (file < 0)
        return;
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
    sendmsg(line, &fd_message.message, MSG_NOSIGNAL);
    close(file);
}

static bool may_pass(int failure)
{
    return failure != EBADF && failure != ENOTSOCK && failure != EINVAL;
}

/* It outlasts a time in which the process is out of descriptors. */
static void *serve(void *listener)
{
    for (;;) {
        int line = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);

        if (line >= 0) {
            answer(line);
            close(line);
        } else if (may_pass(errno)) {
            usleep(retry_us);
        } else {
            return NULL;
        }
    }
}

static bool start(void)
{
    int listener = geteuid() == unmapped_user ? -1 : open_socket(getpid(), true, 0);
    pthread_t thread;

    if (listener < 0)
        return false;
    if (!listen(listener, SOMAXCONN) &&
        !ms_thread_start("mpistream-files", serve, (void *)(intptr_t)listener, &thread)) {
        pthread_detach(thread);
        return true;
    }
    close(listener);
    ms_error_forget(); /* the neighbours will do without */
    return false;
}

bool ms_fd_server_start(ms_open_piece_fn *open_piece)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool runs;

    if (open_piece)
        piece_opener = open_piece;
    pthread_mutex_lock(&lock);
    bool has_started = runs = runs || start();
    pthread_mutex_unlock(&lock);
    return has_started;
}

/* On a failure errno has the cause, or 0 if the server or the kernel has kept the descriptor. */
static int fetch(pid_t owner, const struct request *request, time_t seconds, uint64_t *bytes)
{
    struct fd_message fd_message;
    const struct cmsghdr *header = open_fd_message(&fd_message);
    int line = open_socket(owner, false, seconds);
    int file = -1;

    if (line < 0)
        return -1;
    errno = 0;
    if (trusted_peer(line) == owner && send(line, request, sizeof *request, MSG_NOSIGNAL) > 0 &&
        TEMP_FAILURE_RETRY(recvmsg(line, &fd_message.message, MSG_CMSG_CLOEXEC)) > 0 &&
        fd_message.message.msg_controllen)
        memcpy(&file, CMSG_DATA(header), sizeof file);
    *bytes = fd_message.bytes;
    close(line);
    return file;
}

int ms_fd_server_fetch(const struct ms_shared_name *name)
{
    return fetch(name->pid, &(struct request){.file = *name}, 0, &(uint64_t){0});
}

int ms_fd_server_fetch_piece(int32_t owner, const struct ms_piece_name *name, int *fd,
                             uint64_t *bytes)
{
    *fd = fetch(owner, &(struct request){.is_for_piece = true, .piece = *name}, 1, bytes);
    if (*fd >= 0)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_OTHER, "process %d has sent no descriptor of its VMM memory: %s", owner,
                   errno ? strerror(errno) : "that is gone, or one of us has too many open files");
}
