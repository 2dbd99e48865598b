/* Packed shadows. A datatype or displacements with absolute addresses may span more than any shadow
 * could, so the call gets datatypes that have the same size and no gaps. */
#ifndef MS_STAGED_PACKED_H
#define MS_STAGED_PACKED_H

#include "staged/staged.h"

/* Whether the parts of one side of the call, in lists up to a NULL, are to be packed. */
bool ms_packed_suits(const struct ms_call *call, const struct ms_part_list *const *lists);

/* Gives a part of the side its offset in the shadow. The side then has a datatype that finds it
 * there. */
int ms_packed_place(struct ms_shadow *shadow, struct ms_side *side, const struct ms_part *part,
                    int width, MPI_Aint *offset);

void ms_packed_free_types(struct ms_shadow *shadow);

#endif
