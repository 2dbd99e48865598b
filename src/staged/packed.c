/* Makes the datatypes of packed shadows. */
#include "config.h"

#include "staged/packed.h"

#include <limits.h>

#include "util/error.h"
#include "util/memory.h"

enum {
    MOST_GAPS = 64 << 20 /* bytes. Pages that nobody touches cost nothing but addresses */
};

static bool has_dense_elements(const struct ms_layout *layout)
{
    struct ms_layout *element;

    return layout->element != MPI_DATATYPE_NULL && !ms_layout_find(layout->element, &element) &&
           element->extent == (MPI_Aint)element->size;
}

/* An op sees the datatype. Plain bytes would not be converted to another data representation. */
bool ms_packed_suits(const struct ms_call *call, const struct ms_part_list *const *lists)
{
    bool reduces = call->verb == MS_REDUCE_LOCAL || ms_verb_has(call->verb, MS_REDUCES);
    bool converts = call->fh || call->datarep || call->op;
    intptr_t low = INTPTR_MAX;
    intptr_t high = 0;
    size_t bytes = 0;

    for (; *lists && !reduces; lists++)
        for (size_t i = 0; i < (*lists)->count; i++) {
            const struct ms_part *part = &(*lists)->items[i];
            struct ms_layout *layout;
            MPI_Aint first;
            size_t span;

            if (part->count <= 0)
                continue;
            if (ms_layout_find(part->type, &layout) || layout->size > INT_MAX ||
                (converts && !has_dense_elements(layout))) {
                ms_error_forget();
                return false;
            }
            ms_layout_span(layout, (size_t)part->count, &first, &span);
            low = MS_MIN(low, (intptr_t)part->at + first);
            high = MS_MAX(high, (intptr_t)part->at + first + (intptr_t)span);
            bytes += (size_t)part->count * layout->size;
        }
    return bytes && (size_t)(high - low) > MOST_GAPS + 2 * bytes;
}

/* A type like the layout's, whose data starts at disp. */
static int make_type(struct ms_shadow *shadow, const struct ms_layout *layout, MPI_Aint disp,
                     MPI_Datatype *type)
{
    MPI_Datatype element = has_dense_elements(layout) ? layout->element : MPI_BYTE;
    int size;

    int err = ms_make_room(&shadow->made, &shadow->made_room, shadow->made_count, sizeof *type);
    if (err)
        return err;
    PMPI_Type_size(element, &size);
    int code = PMPI_Type_create_hindexed_block(1, (int)layout->size / size, &disp, element, type);
    if (!code) {
        code = PMPI_Type_commit(type);
        shadow->made[shadow->made_count++] = *type;
    }
    return ms_error_from_mpi(code, "making a datatype for staging");
}

static int place_by_type(struct ms_shadow *shadow, struct ms_side *side, const struct ms_part *part,
                         int width, MPI_Aint *offset)
{
    MPI_Aint disp = (MPI_Aint)ms_ints_get(side->displs, part->index);
    size_t bytes = (size_t)width * sizeof(MPI_Datatype);
    MPI_Aint extent;

    if (!shadow->types) {
        if (!(shadow->types = ms_malloc(bytes)))
            return ms_fail(MPI_ERR_NO_MEM, "no host memory for the datatypes of a collective");
        side->types = memcpy(shadow->types, side->types, bytes);
    }

    MPI_Datatype *type = &shadow->types[part->index];
    int err = *type == part->type
                  ? make_type(shadow, ms_layout_peek(part->type), shadow->high - disp, type)
                  : MPI_SUCCESS; /* in place, a block comes twice */
    PMPI_Type_get_true_extent(*type, offset, &extent);
    *offset += disp;
    return err;
}

int ms_packed_place(struct ms_shadow *shadow, struct ms_side *side, const struct ms_part *part,
                    int width, MPI_Aint *offset)
{
    const struct ms_layout *layout = ms_layout_peek(part->type);

    if (side->types)
        return place_by_type(shadow, side, part, width, offset);
    *offset = part->at == shadow->user
                  ? 0
                  : (part->at - shadow->user) / layout->extent * (MPI_Aint)layout->size;
    return shadow->made_count ? MPI_SUCCESS : make_type(shadow, layout, 0, &side->type);
}

void ms_packed_free_types(struct ms_shadow *shadow)
{
    while (shadow->made_count)
        PMPI_Type_free(&shadow->made[--shadow->made_count]);
    free(shadow->made);
    free(shadow->types);
}
