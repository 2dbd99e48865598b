/* Seeded random datatypes. */
#ifndef TEST_RANDOM_TYPE_H
#define TEST_RANDOM_TYPE_H

#include "harness.h"

/* A committed derived type, nested up to `depth`, of the predefined type `leaf`, or of several if
 * that is MPI_DATATYPE_NULL. It is not empty, and no two elements overlap at any count, so it can
 * be received into. Equal states give equal types. */
MPI_Datatype test_random_type(uint64_t *state, MPI_Datatype leaf, int depth);

#endif
