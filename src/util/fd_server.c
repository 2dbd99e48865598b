/* Passes file descriptors over a local socket that has no file. */
#include "config.h"

#include "util/fd_server.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/error.h"
#include "util/thread.h"

static const uid_t unmapped_user = 65534;

struct fd_message {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
    struct iovec data;
    struct msghdr message;
};

static struct cmsghdr *open_fd_message(struct fd_message *fd_message)
{
    *fd_message = (struct fd_message){.data = {&fd_message->byte, 1},
                                      .message = {.msg_iov = &fd_message->data,
                                                  .msg_iovlen = 1,
                                                  .msg_control = fd_message->control,
                                                  .msg_controllen = sizeof fd_message->control}};
    return CMSG_FIRSTHDR(&fd_message->message);
}

/* Binds or connects a new socket, or gives -1. */
static int open_socket(pid_t owner, bool binds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mpistream-%d", owner);
    if (fd < 0 || !(binds ? bind : connect)(fd, (struct sockaddr *)&address, sizeof address))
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

static void answer(int line)
{
    struct ms_shared_name name;
    struct fd_message fd_message;

    if (!trusted_peer(line) || recv(line, &name, sizeof name, 0) != sizeof name ||
        !is_ours(name.fd, name.inode))
        return;

    int file = dup(name.fd); /* its owner may close the other meanwhile */
    if (file < 0)
        return;
    struct cmsghdr *header = open_fd_message(&fd_message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
    if (is_ours(file, name.inode))
        sendmsg(line, &fd_message.message, MSG_NOSIGNAL);
    close(file);
}

static void *serve(void *listener)
{
    for (int line; (line = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         close(line))
        answer(line);
    close((int)(intptr_t)listener);
    return NULL;
}

static void start(void)
{
    int listener = open_socket(getpid(), true);
    pthread_t thread;

    if (listener >= 0 && !listen(listener, SOMAXCONN) &&
        !ms_thread_start("mpistream-files", serve, (void *)(intptr_t)listener, &thread))
        pthread_detach(thread);
    else if (listener >= 0)
        close(listener);
    ms_error_forget(); /* the neighbours will do without */
}

void ms_fd_server_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start);
}

int ms_fd_server_fetch(const struct ms_shared_name *name)
{
    struct fd_message fd_message;
    const struct cmsghdr *header = open_fd_message(&fd_message);
    int line = open_socket(name->pid, false);
    int file = -1;

    if (line < 0)
        return -1;
    if (trusted_peer(line) == name->pid && send(line, name, sizeof *name, MSG_NOSIGNAL) > 0 &&
        recvmsg(line, &fd_message.message, MSG_CMSG_CLOEXEC) > 0 &&
        fd_message.message.msg_controllen)
        memcpy(&file, CMSG_DATA(header), sizeof file);
    close(line);
    return file;
}
