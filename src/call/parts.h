/* What a call reads and writes on this rank, piece by piece. */
#ifndef MS_CALL_PARTS_H
#define MS_CALL_PARTS_H

#include "call/call.h"

struct ms_part {
    char *at;
    MPI_Count count;
    MPI_Datatype type;
    int peer;  /* that it goes to or comes from; MPI_UNDEFINED for the operand of a reduction */
    int edge;  /* tells apart the parts that two neighbours exchange in one collective */
    int index; /* in the side's argument arrays */
};

static inline struct ms_part ms_part_of(const struct ms_side *side)
{
    return (struct ms_part){.at = side->buf, .count = side->count, .type = side->type};
}

/* Of a part whose datatype is known to be valid. */
static inline size_t ms_part_bytes(const struct ms_part *part)
{
    MPI_Count size = 0;

    if (part->count > 0)
        PMPI_Type_size_x(part->type, &size);
    return (size_t)(part->count * size);
}

struct ms_part_list {
    struct ms_part *items;
    size_t count, room;
    int width; /* entries in this side's argument arrays */
};

struct ms_parts {
    struct ms_part_list sends, receives;
    /* What stays where it is in the send and in the receive buffer. The MPI may still touch it. */
    struct ms_part_list unsent, unreceived;
    bool in_place; /* then the sends lie in the receive buffer */
};

/* Checks the root, and what else it needs. The caller destroys parts, also after a failure. */
int ms_parts_of_collective(const struct ms_call *call, struct ms_parts *parts);

int ms_parts_add(struct ms_part_list *list, struct ms_part part);
void ms_parts_destroy(struct ms_parts *parts);

#endif
