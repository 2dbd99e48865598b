/* Guarded memory lives in an unnamed file of each process, which peers map through /proc.
 * Addresses are reused as CUDA reuses them, but places in the file never are, so a stale mapping
 * shows stale data. A file that may not grow any more is followed by another. */
#include "config.h"

#include "device/guarded.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/cpu.h"
#include "util/error.h"
#include "util/memory.h"
#include "util/shared.h"

enum {
    GRAIN = 64 << 10
};

/* Also the contents of a struct ms_export. */
struct extent {
    struct ms_shared_name file;
    size_t offset, size;
    uint32_t id;
    char *base;
    const char *owners_base; /* of an imported one */
    bool exportable, imported;
};

_Static_assert(sizeof(struct extent) <= sizeof(struct ms_export), "an export holds an extent");

atomic_uintptr_t ms_guarded_base;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_shared_name file;
static size_t file_size;
static uint32_t last_id;
static struct extent *extents; /* by address */
static size_t count, room;

static void *reserve(void *at, size_t size)
{
    return mmap(at, size, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

static int begin(void)
{
    if (ms_guarded_base)
        return MPI_SUCCESS;

    void *base = reserve(NULL, 2 * (size_t)MPIX_GUARDED_TWIN);
    if (base == MAP_FAILED)
        return ms_fail(MPI_ERR_NO_MEM, "the cpu back end needs 128 GiB of address space: %s",
                       strerror(errno));
    int err = ms_shared_create(0, &file);
    if (err) {
        munmap(base, 2 * (size_t)MPIX_GUARDED_TWIN);
        return err;
    }
    ms_guarded_base = (uintptr_t)base;
    return MPI_SUCCESS;
}

static struct extent *find(const void *at)
{
    struct extent *extent = extents;

    for (size_t n = count; n > 1; n -= n / 2)
        if (extent[n / 2].base <= (const char *)at)
            extent += n / 2;
    return count && (size_t)((const char *)at - extent->base) < extent->size ? extent : NULL;
}

/* Maps the extent into the first gap that leaves a hole behind it. */
static int place(struct extent extent, int fd, void **base)
{
    size_t i = 0;

    int err = ms_make_room(&extents, &room, count, sizeof extent);
    if (err)
        return err;
    extent.base = (char *)ms_guarded_base + GRAIN;
    for (; i < count && (size_t)(extents[i].base - extent.base) < extent.size + GRAIN; i++)
        extent.base = extents[i].base + extents[i].size + GRAIN;
    if (!ms_guarded_holds(extent.base + extent.size) ||
        mmap(extent.base + MPIX_GUARDED_TWIN, extent.size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, fd, (off_t)extent.offset) == MAP_FAILED)
        return ms_fail(MPI_ERR_NO_MEM, "no room for %zu bytes of guarded memory", extent.size);

    memmove(extents + i + 1, extents + i, (count++ - i) * sizeof extent);
    extents[i] = extent;
    *base = extent.base;
    return MPI_SUCCESS;
}

static void close_if_unused(int fd)
{
    for (size_t i = 0; i < count; i++)
        if (!extents[i].imported && extents[i].file.fd == fd)
            return;
    if (fd != file.fd)
        close(fd);
}

static int extend_file(size_t size)
{
    struct ms_shared_name next;
    int old = file.fd;

    if (!ms_shared_resize(old, file_size + size))
        return MPI_SUCCESS;

    int err = ms_shared_create(size, &next);
    if (err)
        return err;
    file = next;
    file_size = 0;
    close_if_unused(old);
    return MPI_SUCCESS;
}

int ms_guarded_alloc(size_t bytes, bool exportable, void **at)
{
    if (bytes >= (size_t)MPIX_GUARDED_TWIN)
        return ms_fail(MPI_ERR_NO_MEM, "no room for %zu bytes of guarded memory", bytes);

    size_t size = (bytes / GRAIN + 1) * GRAIN;
    pthread_mutex_lock(&lock);
    int err = begin();
    if (!err)
        err = extend_file(size);
    if (!err)
        err = place((struct extent){.file = file,
                                    .offset = file_size,
                                    .size = size,
                                    .id = ++last_id,
                                    .exportable = exportable},
                    file.fd, at);
    file_size += err ? 0 : size;
    pthread_mutex_unlock(&lock);
    return err;
}

int ms_guarded_share(void *base, struct ms_export *export)
{
    pthread_mutex_lock(&lock);
    struct extent *extent = find(base);
    if (extent)
        memcpy(export, extent, sizeof *extent);
    pthread_mutex_unlock(&lock);
    return extent ? MPI_SUCCESS : ms_fail(MPI_ERR_BUFFER, "%p is not allocated", base);
}

/* CUDA refuses to map a small allocation over one that the same process has freed. */
static bool is_in_the_way(const struct extent *fresh)
{
    for (const struct extent *old = extents; old < extents + count; old++)
        if (old->imported && old->file.pid == fresh->file.pid && old->size < MS_DEVICE_PAGE &&
            old->owners_base < fresh->owners_base + fresh->size &&
            fresh->owners_base < old->owners_base + old->size)
            return true;
    return false;
}

int ms_guarded_map(const struct ms_export *export, void **base)
{
    struct extent extent;
    int fd;

    memcpy(&extent, export, sizeof extent);
    extent.exportable = false;
    extent.imported = true;
    extent.owners_base = extent.base;
    int err = ms_shared_open(&extent.file, &fd);
    if (err)
        return err;
    pthread_mutex_lock(&lock);
    err = is_in_the_way(&extent) ? ms_fail(MPI_ERR_PENDING, "an older mapping is in the way")
                                 : place(extent, fd, base);
    pthread_mutex_unlock(&lock);
    close(fd);
    return err;
}

int ms_guarded_free(void *base)
{
    pthread_mutex_lock(&lock);
    struct extent *extent = find(base);
    bool found = extent && extent->base == base;
    if (found) {
        reserve(extent->base + MPIX_GUARDED_TWIN, extent->size);
        struct extent gone = *extent;
        memmove(extent, extent + 1, (size_t)(extents + --count - extent) * sizeof *extent);
        if (!gone.imported) {
            fallocate(gone.file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)gone.offset,
                      (off_t)gone.size);
            close_if_unused(gone.file.fd);
        }
    }
    if (!count) {
        free(extents);
        extents = NULL;
    }
    pthread_mutex_unlock(&lock);
    return found ? MPI_SUCCESS
                 : ms_fail(MPI_ERR_BASE, "%p is not the start of a guarded allocation", base);
}

int ms_guarded_query(const void *at, struct ms_memory *memory)
{
    pthread_mutex_lock(&lock);
    struct extent *extent = find(at);
    if (extent)
        *memory = (struct ms_memory){.exportable = extent->exportable,
                                     .id = extent->id,
                                     .base = extent->base,
                                     .size = extent->size};
    pthread_mutex_unlock(&lock);
    if (!extent)
        return ms_fail(MPI_ERR_BUFFER, "the buffer at %p is not allocated", at);
    memory->device = ms_cpu_device();
    return MPI_SUCCESS;
}
