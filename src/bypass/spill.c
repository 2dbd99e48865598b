/* The file is read and written, not mapped: the kernel's copy costs less than the page faults. */
#include "config.h"

#include "bypass/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "device/chunks.h"
#include "transport/endpoint.h"
#include "util/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ms_shared_name file;
static uint64_t end; /* of the newest spill */
static size_t spills;

struct region {
    int fd;
    uint64_t offset;
};

static size_t whole_pages(size_t bytes)
{
    return roundup(bytes, MS_LARGEST_PAGE);
}

static int check(ssize_t done, size_t bytes)
{
    if (done == (ssize_t)bytes)
        return MPI_SUCCESS;
    return ms_fail(MPI_ERR_NO_MEM, "cannot pass a message through shared memory: %s",
                   strerror(done < 0 ? errno : ENOMEM));
}

static int write_chunk(void *arg, char *chunk, size_t offset, size_t bytes)
{
    const struct region *region = arg;

    return check(pwrite(region->fd, chunk, bytes, (off_t)(region->offset + offset)), bytes);
}

static int read_chunk(void *arg, char *chunk, size_t offset, size_t bytes)
{
    const struct region *region = arg;

    return check(pread(region->fd, chunk, bytes, (off_t)(region->offset + offset)), bytes);
}

static int allocate(size_t bytes, struct ms_spill *spill)
{
    int err = file.pid ? MPI_SUCCESS : ms_shared_create_labelled("mpistream-spill", 0, &file);

    *spill = (struct ms_spill){file, spills ? whole_pages(end) : 0};
    if (!err && ms_shared_resize(file.fd, spill->offset + bytes))
        err = check(-1, bytes);
    if (!err) {
        end = spill->offset + bytes;
        spills++;
    }
    return err;
}

int ms_spill_write(struct ms_view from, size_t bytes, struct ms_spill *spill)
{
    pthread_mutex_lock(&lock);
    int err = allocate(bytes, spill);
    pthread_mutex_unlock(&lock);
    if (err)
        return err;
    return ms_chunks_out(from, bytes, write_chunk, &(struct region){spill->file.fd, spill->offset});
}

void ms_spill_free(const struct ms_spill *spill, size_t bytes)
{
    fallocate(spill->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)spill->offset,
              (off_t)whole_pages(bytes));
    pthread_mutex_lock(&lock);
    spills--;
    pthread_mutex_unlock(&lock);
}

void ms_spill_close(void)
{
    if (file.pid)
        close(file.fd);
    file = (struct ms_shared_name){0};
    spills = 0;
}

int ms_spill_read(const struct ms_spill *spill, struct ms_view to, size_t bytes)
{
    struct region region = {.offset = spill->offset};

    int err = ms_shared_open(&spill->file, &region.fd);
    if (err)
        return err;
    err = ms_chunks_in(to, bytes, read_chunk, &region);
    close(region.fd);
    return err;
}
