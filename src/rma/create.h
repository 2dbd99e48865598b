/* Creates and frees windows. */
#ifndef MS_RMA_CREATE_H
#define MS_RMA_CREATE_H

#include "rma/window.h"

/* The arguments of any constructor. */
struct ms_win_spec {
    int flavor;
    void *base;
    MPI_Aint size, disp_unit;
    MPI_Info info;
    MPI_Comm comm;
    void *baseptr;
    MPI_Win *handle;
    /* Makes the MPI's own call with these arguments. */
    int (*forward)(const struct ms_win_spec *spec);
};

/* Whether the library has a part in the window, or leaves it to the MPI. */
bool ms_win_is_ours(const struct ms_win_spec *spec);
int ms_win_create(const struct ms_win_spec *spec, bool ours);

/* For a window that is settled. Raises its own errors. */
int ms_win_free(MPI_Win *handle);

#endif
