/* The wrappers of the calls that make, change and free windows. */
#include "config.h"

#include <string.h>

#include "api/init.h"
#include "dispatch/dispatch.h"
#include "request/catch_up.h"
#include "rma/create.h"
#include "rma/direct.h"
#include "util/export.h"

static int construct(struct ms_win_spec spec)
{
    MS_HEARS_FROM_PEERS("a constructor of a window");
    bool ours = ms_win_is_ours(&spec);
    int err = ours ? ms_init() : MPI_SUCCESS;

    ms_settle_comm(spec.comm);
    return ms_raise(spec.comm, err ? err : ms_win_create(&spec, ours));
}

/* The three constructors that have a _c form. */
#define CONSTRUCTORS(suffix, unit_type)                                                            \
    static int create##suffix(const struct ms_win_spec *s)                                         \
    {                                                                                              \
        return PMPI_Win_create##suffix(s->base, s->size, (unit_type)s->disp_unit, s->info,         \
                                       s->comm, s->handle);                                        \
    }                                                                                              \
    static int allocate##suffix(const struct ms_win_spec *s)                                       \
    {                                                                                              \
        return (s->flavor == MPI_WIN_FLAVOR_SHARED ? PMPI_Win_allocate_shared##suffix              \
                                                   : PMPI_Win_allocate##suffix)(                   \
            s->size, (unit_type)s->disp_unit, s->info, s->comm, s->baseptr, s->handle);            \
    }                                                                                              \
    MS_EXPORT int MPI_Win_create##suffix(void *base, MPI_Aint size, unit_type disp_unit,           \
                                         MPI_Info info, MPI_Comm comm, MPI_Win *win)               \
    {                                                                                              \
        return construct((struct ms_win_spec){MPI_WIN_FLAVOR_CREATE, base, size, disp_unit, info,  \
                                              comm, NULL, win, create##suffix});                   \
    }                                                                                              \
    MS_EXPORT int MPI_Win_allocate##suffix(MPI_Aint size, unit_type disp_unit, MPI_Info info,      \
                                           MPI_Comm comm, void *baseptr, MPI_Win *win)             \
    {                                                                                              \
        return construct((struct ms_win_spec){MPI_WIN_FLAVOR_ALLOCATE, NULL, size, disp_unit,      \
                                              info, comm, baseptr, win, allocate##suffix});        \
    }                                                                                              \
    MS_EXPORT int MPI_Win_allocate_shared##suffix(MPI_Aint size, unit_type disp_unit,              \
                                                  MPI_Info info, MPI_Comm comm, void *baseptr,     \
                                                  MPI_Win *win)                                    \
    {                                                                                              \
        return construct((struct ms_win_spec){MPI_WIN_FLAVOR_SHARED, NULL, size, disp_unit, info,  \
                                              comm, baseptr, win, allocate##suffix});              \
    }
CONSTRUCTORS(, int)
#ifdef MS_HAVE_LARGE_COUNT
CONSTRUCTORS(_c, MPI_Aint)
#endif

static int create_dynamic(const struct ms_win_spec *spec)
{
    return PMPI_Win_create_dynamic(spec->info, spec->comm, spec->handle);
}

MS_EXPORT int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return construct((struct ms_win_spec){.flavor = MPI_WIN_FLAVOR_DYNAMIC,
                                          .disp_unit = 1,
                                          .info = info,
                                          .comm = comm,
                                          .handle = win,
                                          .forward = create_dynamic});
}

MS_EXPORT int MPI_Win_free(MPI_Win *win)
{
    MS_HEARS_FROM_PEERS(__func__);
    struct ms_win *ours = win ? ms_win_find(*win) : NULL;
    int err = ours ? ms_win_settle(ours) : MPI_SUCCESS;

    return err ? ms_raise_win(*win, err) : ms_win_free(win);
}

MS_EXPORT int MPI_Win_attach(MPI_Win win, void *base, MPI_Aint size)
{
    struct ms_win *found = ms_win_find(win);

    if (found && found->rma)
        return ms_raise_win(win, ms_rma_attach(found->rma, base, size));
    if (!ms_memory_has_devices() || !ms_memory_is_device(base))
        return PMPI_Win_attach(win, base, size);
    return ms_raise_win(win, ms_fail(MPI_ERR_RMA_ATTACH,
                                     "this window cannot take device memory; create it with the "
                                     "info mpistream_direct=true on every rank"));
}

MS_EXPORT int MPI_Win_detach(MPI_Win win, const void *base)
{
    struct ms_win *found = ms_win_find(win);

    return found && found->rma ? ms_raise_win(win, ms_rma_detach(found->rma, base))
                               : PMPI_Win_detach(win, base);
}

MS_EXPORT int MPI_Win_set_errhandler(MPI_Win win, MPI_Errhandler errhandler)
{
    struct ms_win *found = ms_win_find(win);
    bool fatal = errhandler == MPI_ERRORS_ARE_FATAL;

#ifdef MPI_ERRORS_ABORT
    fatal = fatal || errhandler == MPI_ERRORS_ABORT;
#endif
    int code = PMPI_Win_set_errhandler(win, errhandler);
    if (found && !code)
        found->comm.fatal = fatal;
    return code;
}

/* The MPI knows a direct window as an empty one, and a mirrored one by its public copy. */
MS_EXPORT int MPI_Win_get_attr(MPI_Win win, int win_keyval, void *attribute_val, int *flag)
{
    struct ms_win *found = ms_win_find(win);

    int code = PMPI_Win_get_attr(win, win_keyval, attribute_val, flag);
    if (code || !found || (!found->rma && !found->mirror))
        return code;

    const struct {
        int key;
        void *value;
    } ours[] = {{MPI_WIN_BASE, found->base},
                {MPI_WIN_SIZE, &found->size},
                {MPI_WIN_DISP_UNIT, &found->disp_unit},
                {MPI_WIN_CREATE_FLAVOR, &found->flavor},
                {MPI_WIN_MODEL, &found->model}};
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++)
        if (ours[i].key == win_keyval)
            memcpy(attribute_val, &ours[i].value, sizeof(void *));
    return MPI_SUCCESS;
}
