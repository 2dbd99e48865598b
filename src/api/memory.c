/* The wrappers of the calls that hand memory to the program, or from it to the MPI. */
#include "config.h"

#include "api/init.h"
#include "device/cpu.h"
#include "device/guarded.h"
#include "util/export.h"
#include "util/hint.h"
#include "util/map.h"
#include "util/memory.h"

/* The MPI writes into the buffer for buffered sends, so one in device memory gets a stand-in. */
static struct {
    void *given, *stand_in;
} attached;

static int alloc_guarded(MPI_Aint size, const char *kind, void *baseptr)
{
    void *base;

    if (strcmp(kind, "true") != 0 && strcmp(kind, "unexportable") != 0)
        return ms_fail(MPI_ERR_INFO_VALUE,
                       "mpistream_guarded is \"%s\"; use true, unexportable or false", kind);
    if (size < 0 || !baseptr)
        return ms_fail(MPI_ERR_ARG, "the size is negative, or baseptr is NULL");
    int err = ms_init();
    if (!err)
        ms_cpu_device(); /* for the neighbours to hear of */
    err = err ? err : ms_guarded_alloc((size_t)size, !strcmp(kind, "true"), &base);
    if (!err) {
        ms_memory_devices_seen = true;
        memcpy(baseptr, &base, sizeof base);
    }
    return err;
}

MS_EXPORT int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void *baseptr)
{
    char kind[MPI_MAX_INFO_VAL + 1];

    if (!ms_hint_read(info, "mpistream_guarded", kind) || !strcmp(kind, "false"))
        return PMPI_Alloc_mem(size, info, baseptr);
    return ms_raise(MPI_COMM_WORLD, alloc_guarded(size, kind, baseptr));
}

MS_EXPORT int MPI_Free_mem(void *base)
{
    return ms_guarded_holds(base) ? ms_raise(MPI_COMM_WORLD, ms_guarded_free(base))
                                  : PMPI_Free_mem(base);
}

static int stand_in_for(void *buffer, MPI_Count size, void **used)
{
    *used = buffer;
    if (size <= 0 || !ms_memory_has_devices() || !ms_memory_is_device(buffer))
        return MPI_SUCCESS;
    *used = ms_malloc((size_t)size);
    return *used ? MPI_SUCCESS
                 : ms_raise(MPI_COMM_WORLD,
                            ms_fail(MPI_ERR_NO_MEM, "no host memory for buffered sends"));
}

static int after_attach(int code, void *buffer, void *used)
{
    if (used != buffer && code) {
        free(used);
    } else if (used != buffer) {
        attached.given = buffer;
        attached.stand_in = used;
    }
    return code;
}

static int after_detach(int code, void *buffer_addr)
{
    if (!code && attached.stand_in) {
        memcpy(buffer_addr, &attached.given, sizeof attached.given);
        free(attached.stand_in);
        attached.stand_in = NULL;
    }
    return code;
}

MS_EXPORT int MPI_Buffer_attach(void *buffer, int size)
{
    void *used;
    int err = stand_in_for(buffer, size, &used);

    return err ? err : after_attach(PMPI_Buffer_attach(used, size), buffer, used);
}

MS_EXPORT int MPI_Buffer_detach(void *buffer_addr, int *size)
{
    return after_detach(PMPI_Buffer_detach(buffer_addr, size), buffer_addr);
}

#ifdef MS_HAVE_LARGE_COUNT
MS_EXPORT int MPI_Buffer_attach_c(void *buffer, MPI_Count size)
{
    void *used;
    int err = stand_in_for(buffer, size, &used);

    return err ? err : after_attach(PMPI_Buffer_attach_c(used, size), buffer, used);
}

MS_EXPORT int MPI_Buffer_detach_c(void *buffer_addr, MPI_Count *size)
{
    return after_detach(PMPI_Buffer_detach_c(buffer_addr, size), buffer_addr);
}
#endif

#ifdef MS_HAVE_COMM_BUFFER
/* In place of a communicator's or session's buffer in device memory, the MPI allocates its own,
 * which it also frees with the object. These keep what the program gave, by handle. */
static struct ms_map of_Comm, of_Session;

struct given {
    void *buffer;
    MPI_Count size;
};

static int keep_given(struct ms_map *map, uint64_t key, void **buffer, MPI_Count size)
{
    free(ms_map_remove(map, key));
    if (size <= 0 || *buffer == MPI_BUFFER_AUTOMATIC || !ms_memory_has_devices() ||
        !ms_memory_is_device(*buffer))
        return MPI_SUCCESS;

    struct given *given = ms_malloc(sizeof *given);
    if (!given)
        return ms_fail(MPI_ERR_NO_MEM, "no host memory for buffered sends");
    *given = (struct given){*buffer, size};
    *buffer = MPI_BUFFER_AUTOMATIC;

    int err = ms_map_put(map, key, given);
    if (err)
        free(given);
    return err;
}

/* Gives the size to report. */
static MPI_Count return_given(struct ms_map *map, uint64_t key, void *buffer_addr, MPI_Count size)
{
    struct given *given = ms_map_remove(map, key);

    if (given) {
        memcpy(buffer_addr, &given->buffer, sizeof given->buffer);
        size = given->size;
    }
    free(given);
    return size;
}

// NOLINTBEGIN(bugprone-macro-parentheses): count is a type
#define BUFFER_OF(kind, suffix, count, comm)                                                       \
    MS_EXPORT int MPI_##kind##_attach_buffer##suffix(MPI_##kind handle, void *buffer, count size)  \
    {                                                                                              \
        int err = keep_given(&of_##kind, MS_KEY(handle), &buffer, size);                           \
        return err ? ms_raise(comm, err)                                                           \
                   : PMPI_##kind##_attach_buffer##suffix(handle, buffer, size);                    \
    }                                                                                              \
    MS_EXPORT int MPI_##kind##_detach_buffer##suffix(MPI_##kind handle, void *buffer_addr,         \
                                                     count *size)                                  \
    {                                                                                              \
        int code = PMPI_##kind##_detach_buffer##suffix(handle, buffer_addr, size);                 \
        if (!code)                                                                                 \
            *size = (count)return_given(&of_##kind, MS_KEY(handle), buffer_addr, *size);           \
        return code;                                                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)
BUFFER_OF(Comm, , int, handle)
BUFFER_OF(Comm, _c, MPI_Count, handle)
BUFFER_OF(Session, , int, MPI_COMM_WORLD)
BUFFER_OF(Session, _c, MPI_Count, MPI_COMM_WORLD)
#endif
