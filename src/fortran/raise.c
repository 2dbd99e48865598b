/* Raises errors on behalf of the Fortran module. */
#include "config.h"

#include "fortran/raise.h"

#include "util/error.h"
#include "util/export.h"

MS_EXPORT int mpistream_refuse(int class, const char *text, MPI_Comm comm, MPI_Win win)
{
    int err = ms_fail(class, "%s", text);

    return win == MPI_WIN_NULL ? ms_raise(comm, err) : ms_raise_win(win, err);
}
