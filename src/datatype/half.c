/* A type of ours is one 16-bit integer in a derived type, on which the MPI refuses to compute. */
#include "config.h"

#include "datatype/half.h"

#include <mpistream.h>
#include <string.h>

#include "util/error.h"

static const char *const names[MS_HALVES] = {"MPIX_C_FLOAT16", "MPIX_BFLOAT16"};

struct ms_half_type ms_halves[MS_HALVES];
atomic_bool ms_halves_are_known;

/* Open MPI decodes a type into copies of its parts, and names them "Dup NAME". */
MPI_Datatype ms_half_original(MPI_Datatype type)
{
    char name[MPI_MAX_OBJECT_NAME] = "";
    int length;

    if (ms_type_is_half(type))
        return type;
    if (ms_halves_are_known)
        PMPI_Type_get_name(type, name, &length);
    for (enum ms_half half = 0; half < MS_HALVES; half++)
        if (!strncmp(name, "Dup ", 4) && !strcmp(name + 4, names[half]))
            return ms_halves[half].handle;
    return MPI_DATATYPE_NULL;
}

/* MPICH defines a type that its compiler lacks as MPI_DATATYPE_NULL. */
static MPI_Datatype type_in_mpi(enum ms_half half)
{
#ifndef MPISTREAM_MAKES_FLOAT16
    if (half == MS_FLOAT16)
        return MPIX_C_FLOAT16;
#endif
#ifndef MPISTREAM_MAKES_BFLOAT16
    if (half == MS_BFLOAT16)
        return MPIX_BFLOAT16;
#endif
    (void)half;
    return MPI_DATATYPE_NULL;
}

int ms_half_open(void)
{
    int code = MPI_SUCCESS;

    for (enum ms_half half = 0; half < MS_HALVES && !code; half++) {
        MPI_Datatype type = ms_halves[half].handle ? ms_halves[half].handle : type_in_mpi(half);

        if (type == MPI_DATATYPE_NULL) {
            code = PMPI_Type_contiguous(1, MPI_UINT16_T, &type);
            code = code ? code : PMPI_Type_commit(&type);
            code = code ? code : PMPI_Type_set_name(type, names[half]);
            ms_halves[half].is_made = !code;
        }
        if (!code)
            ms_halves[half].handle = type;
    }
    return ms_error_from_mpi(code, "making the datatypes of half precision");
}

void ms_half_close(void)
{
    for (enum ms_half half = 0; half < MS_HALVES; half++)
        if (ms_halves[half].is_made)
            PMPI_Type_free(&ms_halves[half].handle);
    memset(ms_halves, 0, sizeof ms_halves);
}
