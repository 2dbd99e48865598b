/* A reservation is guarded memory, and a piece is a part of a file that is mapped over it. A
 * piece's descriptor is that file, opened anew at the piece's position. As in CUDA, a peer's
 * mapping keeps what the owner has unmapped. */
#include "config.h"

#include "vmm.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/guarded.h"
#include "util/error.h"
#include "util/shared.h"

enum {
    MOST_PIECES = 1024
};

static struct piece {
    struct ms_vmm_piece place; /* of no size if the entry is free */
    off_t offset;
} pieces[MOST_PIECES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_shared_name file;
static off_t file_size;
static atomic_long imported, until_refusal;

static struct piece look_up(const void *at)
{
    struct piece found = {0};

    pthread_mutex_lock(&lock);
    for (const struct piece *piece = pieces; piece < pieces + MOST_PIECES; piece++)
        if ((uintptr_t)at - (uintptr_t)piece->place.base < piece->place.size)
            found = *piece;
    pthread_mutex_unlock(&lock);
    return found;
}

static int map_file(int fd, off_t offset, char *at, size_t bytes)
{
    void *mapped = mmap(at + MPIX_GUARDED_TWIN, bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_FIXED, fd, offset);

    return mapped == MAP_FAILED ? ms_fail(MPI_ERR_NO_MEM, "cannot map a piece") : MPI_SUCCESS;
}

/* ---- The program's side ---- */

void mock_vmm_map(char *at, size_t bytes, const char *same_as)
{
    off_t offset = same_as ? look_up(same_as).offset : file_size;
    struct piece *piece = pieces;

    if (!file_size)
        ms_must(ms_shared_create_labelled("vmm", 0, &file));
    if (!same_as && ms_shared_resize(file.fd, (size_t)(file_size += (off_t)bytes)))
        abort();
    ms_must(map_file(file.fd, offset, at, bytes));

    pthread_mutex_lock(&lock);
    while (piece->place.size)
        piece++;
    *piece = (struct piece){{(uint64_t)offset + 1, at, bytes}, offset};
    pthread_mutex_unlock(&lock);
}

void mock_vmm_unmap(char *at, size_t bytes)
{
    pthread_mutex_lock(&lock);
    for (struct piece *piece = pieces; piece < pieces + MOST_PIECES; piece++)
        if ((uintptr_t)piece->place.base - (uintptr_t)at < bytes)
            piece->place.size = 0;
    pthread_mutex_unlock(&lock);
    if (mprotect(at + MPIX_GUARDED_TWIN, bytes, PROT_NONE))
        abort();
}

long mock_vmm_count_imported(void)
{
    return imported;
}

void mock_vmm_refuse(int nth)
{
    until_refusal = nth;
}

/* ---- The library's side ---- */

static bool find(struct ms_device *device, const void *at, struct ms_vmm_piece *piece)
{
    (void)device;
    *piece = look_up(at).place;
    return piece->size;
}

/* On any other thread, CUDA's could meet the program's cuMemUnmap. */
static int retain(struct ms_device *device, const struct ms_vmm_piece *piece, ms_vmm_handle *handle)
{
    (void)device;
    if (gettid() != getpid())
        abort();
    *handle = (ms_vmm_handle)look_up(piece->base).offset;
    imported++;
    return MPI_SUCCESS;
}

static void release(struct ms_device *device, ms_vmm_handle handle)
{
    (void)device, (void)handle;
    imported--;
}

static int share(struct ms_device *device, ms_vmm_handle handle, int *fd)
{
    char path[32];

    (void)device;
    snprintf(path, sizeof path, "/proc/self/fd/%d", file.fd);
    if ((*fd = open(path, O_RDWR | O_CLOEXEC)) < 0)
        return ms_fail(MPI_ERR_OTHER, "cannot export a piece");
    lseek(*fd, (off_t)handle, SEEK_SET);
    return MPI_SUCCESS;
}

static int reserve(struct ms_device *device, size_t bytes, void **base)
{
    (void)device;
    return ms_guarded_alloc(bytes, false, base);
}

static int map(struct ms_device *device, int fd, void *at, size_t bytes)
{
    int err = --until_refusal ? map_file(fd, lseek(fd, 0, SEEK_CUR), at, bytes)
                              : ms_fail(MPI_ERR_OTHER, "the test refuses a piece");

    (void)device;
    imported += err ? 0 : (long)bytes;
    return err;
}

static void unmap(struct ms_device *device, void *base, size_t mapped, size_t reserved)
{
    (void)device, (void)reserved;
    ms_must(ms_guarded_free(base));
    imported -= (long)mapped;
}

const struct ms_vmm_ops mock_vmm = {
    .find = find,
    .retain = retain,
    .release = release,
    .share = share,
    .reserve = reserve,
    .map = map,
    .unmap = unmap,
};
