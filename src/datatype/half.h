/* The two datatypes of half precision: the MPI's own where it has them, and ours where not. */
#ifndef MS_DATATYPE_HALF_H
#define MS_DATATYPE_HALF_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>

enum ms_half {
    MS_FLOAT16,
    MS_BFLOAT16,
    MS_HALVES /* also stands for any other type */
};

struct ms_half_type {
    MPI_Datatype handle;
    bool is_made; /* by us, so the MPI takes it for a derived type */
};

/* Set while the library is up. */
extern struct ms_half_type ms_halves[MS_HALVES];

/* Whether the program has asked for the handles, and so may have built on one that we made. */
extern atomic_bool ms_halves_are_known;

static inline enum ms_half ms_half_of(MPI_Datatype type)
{
    if (type && type == ms_halves[MS_FLOAT16].handle)
        return MS_FLOAT16;
    return type && type == ms_halves[MS_BFLOAT16].handle ? MS_BFLOAT16 : MS_HALVES;
}

static inline bool ms_type_is_half(MPI_Datatype type)
{
    return ms_half_of(type) != MS_HALVES;
}

static inline bool ms_half_is_made(MPI_Datatype type)
{
    return ms_type_is_half(type) && ms_halves[ms_half_of(type)].is_made;
}

/* The half type that a derived type is, or is a copy of; otherwise MPI_DATATYPE_NULL. */
MPI_Datatype ms_half_original(MPI_Datatype type);

int ms_half_open(void);
void ms_half_close(void);

#endif
